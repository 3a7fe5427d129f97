/* The driver of maps. See map.h. */
#include "half.h"
#include "map.h"
#include "runs.h"

enum { FEW_OPERANDS = 16 };
/* More than the last-level cache that one core reaches on most CPUs. */
enum { CACHE_BYTES = 40 << 20 };

/* `count` elements of an operand, contiguous and as a body sees them. */
static const void *stage(Call *call, const Operand *operand, idx begin, idx count, char *buffer) {
    const Layout *layout = &operand->layout;
    const char *data = resolve(call, operand->data);
    idx size = stored_size(operand->format), last = layout->rank - 1;
    idx length = layout->sizes[last], stride = layout->strides[last];
    Odometer odometer = odometer_at(layout, begin);
    const char *run = data + odometer.offset * size;
    if (stride != 1 || odometer.index[last] + count > length) {
        char *gathered = operand->format < 0 ? buffer + CHUNK * sizeof(float) : buffer;
        for (idx done = 0, step; done < count; done += step) {
            step = minof(count - done, length - odometer.index[last]);
            copy_run(size, gathered + done * size, 1, data + odometer.offset * size, stride, step);
            odometer_advance(&odometer, layout, step);
        }
        run = gathered;
    }
    if (operand->format > 0) return run;
    widen(operand->format, (const uint16_t *)run, (float *)buffer, count);
    return buffer;
}

/* Write a map's values to `out`, in the given format. */
static void evaluate(Call *call, const Map *map, idx begin, idx count, char *out, idx format) {
    idx operands = map->operands_count;
    char *buffers = call->scratch(call, MAP_SCRATCH, (operands + 1) * CHUNK_BYTES);
    if (!buffers) return;
    const void *in[operands + 1];
    for (idx done = 0, step; done < count; done += step) {
        step = minof(count - done, map->chunk);
        for (idx i = 0; i < operands; i++) {
            /* A bias or a scalar is the same in every chunk, and is staged once. */
            const Operand *operand = &map->operands[i];
            if (done && operand->period <= map->chunk && map->chunk % operand->period == 0)
                continue;
            in[i] = stage(call, operand, begin + done, step, buffers + i * CHUNK_BYTES);
        }
        char *to = out + done * stored_size(format);
        char *values = format < 0 ? buffers + operands * CHUNK_BYTES : to;
        if (map->body) map->body(step, in, values);
        else memcpy(values, in[0], step * local_size(format));
        if (format < 0) narrow(format, (const float *)values, (uint16_t *)to, step);
    }
}

const void *map_fetch(Call *call, const Map *map, idx begin, idx count, void *buffer) {
    const Operand *only = &map->operands[0];
    if (!map->body && only->format > 0 && only->layout.rank == 1 && only->layout.strides[0] == 1)
        return (const char *)resolve(call, only->data) + begin * only->format;
    evaluate(call, map, begin, count, buffer, local_size(map->format));
    return buffer;
}

void map_store(Call *call, const Map *map, idx begin, idx count) {
    char *out = resolve(call, map->out);
    if (map->is_plain && map->operands_count <= FEW_OPERANDS) {
        const void *in[FEW_OPERANDS];
        for (idx i = 0; i < map->operands_count; i++)
            in[i] = (char *)resolve(call, map->operands[i].data) + begin * map->operands[i].format;
        map->body(count, in, out + begin * map->format);
        return;
    }
    evaluate(call, map, begin, count, out + begin * stored_size(map->format), map->format);
}

#if SMALL
RL_EXPORT void rl_map(Call *call, const Map *map) { map_store(call, map, 0, map->size); }
#else
static idx map_task_size(const Map *map) { return TASK_ELEMENTS / map->chunk * map->chunk; }

static void map_task(Call *call, const void *job, idx index) {
    const Map *map = job;
    idx step = map_task_size(map);
    map_store(call, map, index * step, minof(step, map->size - index * step));
}

static int exceeds_cache(const Map *map) {
    idx bytes = map->format;
    for (idx i = 0; i < map->operands_count; i++) bytes += map->operands[i].format;
    return bytes * map->size >= CACHE_BYTES;
}

RL_EXPORT void rl_map(Call *call, const Map *map) {
    if (map->size <= TASK_ELEMENTS) map_store(call, map, 0, map->size);
    else if (map->is_plain && map->is_light && exceeds_cache(map)) map_stream(call, map);
    else call->parallel(call, map_task, map, ceil_div(map->size, map_task_size(map)));
}
#endif
