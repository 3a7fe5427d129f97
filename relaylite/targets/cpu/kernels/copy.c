/* Strided copies, which may transpose. */
#include "map.h"
#include "runs.h"
#include "vector.h"

/* A transposed block of this many rows reads whole cache lines. */
enum { TRANSPOSE_BLOCK = 32 };

typedef char Line __attribute__((vector_size(16), aligned(1), may_alias));
enum { SQUARE = sizeof(Line) };
#define FOUR_PAIRS(n) n, n + 16, n + 1, n + 17, n + 2, n + 18, n + 3, n + 19
#ifdef __clang__
#define INTERLEAVE(a, b, n) __builtin_shufflevector(a, b, FOUR_PAIRS(n), FOUR_PAIRS(n + 4))
#else
#define INTERLEAVE(a, b, n) __builtin_shuffle(a, b, (Line){FOUR_PAIRS(n), FOUR_PAIRS(n + 4)})
#endif

/* `transpose_block` for bytes, of at least one square. The last squares may overlap. */
static void transpose_bytes(char *to, idx to_stride, const char *from, idx from_stride, idx rows,
                            idx columns) {
    for (idx row = 0; row < rows; row += SQUARE)
        for (idx column = 0; column < columns; column += SQUARE) {
            idx i = minof(row, rows - SQUARE), j = minof(column, columns - SQUARE);
            Line lines[SQUARE], next[SQUARE];
            UNROLLED(n, SQUARE) lines[n] = *(const Line *)(from + (j + n) * from_stride + i);
            UNROLLED(round, 4) {
                UNROLLED(n, SQUARE / 2) {
                    next[2 * n] = INTERLEAVE(lines[n], lines[n + SQUARE / 2], 0);
                    next[2 * n + 1] = INTERLEAVE(lines[n], lines[n + SQUARE / 2], 8);
                }
                UNROLLED(n, SQUARE) lines[n] = next[n];
            }
            UNROLLED(n, SQUARE) *(Line *)(to + (i + n) * to_stride + j) = lines[n];
        }
}

static void copy_rows(const Copy *c, char *to, const char *from, idx rows) {
    int transposes = !SMALL && c->source_row == 1 && c->source_column != 1 && c->target_column == 1;
    if (transposes && c->size == 1 && rows >= SQUARE && c->columns >= SQUARE) {
        transpose_bytes(to, c->target_row, from, c->source_column, rows, c->columns);
        return;
    }
    idx width = transposes ? TRANSPOSE_BLOCK : c->columns;
    for (idx column = 0; column < c->columns; column += width) {
        idx some = minof(width, c->columns - column);
        char *out = to + column * c->target_column * c->size;
        const char *in = from + column * c->source_column * c->size;
        if (transposes && c->size == 4) {
            transpose_block((float *)out, c->target_row, (const float *)in, c->source_column,
                            rows, some);
            continue;
        }
        for (idx row = 0; row < rows; row++)
            copy_run(c->size, out + row * c->target_row * c->size, c->target_column,
                     in + row * c->source_row * c->size, c->source_column, some);
    }
}

static idx copy_task_rows(const Copy *c) {
    return maxof(c->source_row == 1 ? TRANSPOSE_BLOCK : 1, TASK_ELEMENTS / c->columns);
}

static void copy_task(Call *call, const void *job, idx index) {
    const Copy *c = job;
    idx step = copy_task_rows(c), end = minof((index + 1) * step, c->planes * c->rows);
    for (idx row = index * step, some; row < end; row += some) {
        idx plane = row / c->rows, within = row % c->rows;
        idx from = odometer_at(&c->source_planes, plane).offset + within * c->source_row;
        idx to = odometer_at(&c->target_planes, plane).offset + within * c->target_row;
        some = minof(end - row, c->rows - within);
        copy_rows(c, (char *)resolve(call, c->target) + to * c->size,
                  (const char *)resolve(call, c->source) + from * c->size, some);
    }
}

/* A run may already be in its place, if its source dies with the copy. */
RL_EXPORT void rl_copy(Call *call, const Copy *c) {
    char *to = resolve(call, c->target);
    const char *from = resolve(call, c->source);
    if (c->planes * c->rows == 1) {
        if (to != from || c->source_column != c->target_column)
            copy_run(c->size, to, c->target_column, from, c->source_column, c->columns);
        return;
    }
    call->parallel(call, copy_task, c, ceil_div(c->planes * c->rows, copy_task_rows(c)));
}
