/* Softmax, layer norm and top-k: kernels that go over each row several times. */

/* One thread's share of its team's row. */
template <class Source> struct Row {
    typedef typename Source::Value Value;
    const Source &map;
    const Team team;
    const bool exists;
    const u32 start, end;
    Value kept[KEPT] = {};

    RL_INLINE Row(const Rows &rows, const Source &map)
        : map(map), team(rows.team_size), exists(team.number < rows.total),
          start(exists ? team.number * (u32)rows.length : 0),
          end(exists ? start + (u32)rows.length : 0) {
        visit<KEPT>(map, start + team.lane, team.size, end,
                    [&](int k, u32, Value value) { kept[k] = value; });
    }

    /* Calls use(position, value). */
    template <class Use> RL_INLINE void each(Use use) const {
        u32 position = start + team.lane;
#pragma unroll
        for (int k = 0; k < KEPT; k++, position += team.size)
            if (position < end) use(position, kept[k]);
#pragma unroll 1
        for (; position < end; position += team.size)
            use(position, map.apply(map.load(position)));
    }

    /* Of term(value) over the whole row. */
    template <class Term> RL_INLINE double sum(Term term) const {
        double total = 0;
        each([&](u32, Value value) { total += term(value); });
        return team.across(total, [](double a, double b) { return a + b; });
    }
};

template <class Source, class Out, bool LOGARITHM> struct Softmax : RowsFields {
    typedef typename Source::Value Value;
    Source map;

    RL_INLINE void run() const {
        const Row<Source> row(rows, map);
        Value peak = -INFINITY; /* a NaN is passed over here, and spreads through the sum */
        row.each([&](u32, Value x) { peak = fmax(peak, x); });
        peak = row.team.across(peak, [](Value a, Value b) -> Value { return fmax(a, b); });
        const double sum = row.sum([&](Value x) -> Value { return exp(x - peak); });
        const Value total = (Value)(LOGARITHM ? log(sum) : sum);
        row.each([&](u32 position, Value x) {
            const Value y = LOGARITHM ? x - peak - total : exp(x - peak) / total;
            store(element<Out>(out, position), y);
        });
    }
};

/* RMS norm is the one that is not CENTRED on the mean. */
template <class Source, class Out, bool CENTRED> struct LayerNorm : RowsFields {
    typedef typename Source::Value Value;
    Source map;

    RL_INLINE void run() const {
        const Row<Source> row(rows, map);
        const Value mean = CENTRED ? (Value)(row.sum([](Value x) { return x; }) / rows.length) : 0;
        const double squares = row.sum([&](Value x) { return (x - mean) * (x - mean); });
        const Value spread = (Value)sqrt(squares / rows.length + epsilon);
        row.each([&](u32 position, Value x) {
            Value y = (x - mean) / spread;
            if (gamma) y *= widened(((const Out *)gamma)[position - row.start]);
            if (beta) y += widened(((const Out *)beta)[position - row.start]);
            store(element<Out>(out, position), y);
        });
    }
};

/* A map over unsigned keys that rise in the wanted order. NaN is greatest, and -0 equals 0. */
template <class Stored, bool ASCENDING> struct Keys : Read<Stored, float> {
    typedef u32 Value;

    RL_INLINE u32 apply(Stored loaded) const {
        const u32 bits = __float_as_uint(widened(loaded)), magnitude = bits & 0x7fffffffu;
        const u32 key = magnitude > 0x7f800000u ? 0xffffffffu
                        : bits >> 31            ? 0x80000000u - magnitude
                                                : 0x80000000u + magnitude;
        return ASCENDING ? key : ~key;
    }
};

/* Each round finds the least (key, position) after the last round's, so ties keep their order. */
template <class Stored, class Index, bool ASCENDING> struct TopK : TopKFields {
    Keys<Stored, ASCENDING> map;

    RL_INLINE void run() const {
        const Row<Keys<Stored, ASCENDING>> row(rows, map);
        u64 lowest = 0;
        for (u32 place = 0; place < k; place++) {
            u64 best = ~0ull;
            row.each([&](u32 position, u32 key) {
                const u64 tagged = (u64)key << 32 | position;
                if (tagged >= lowest && tagged < best) best = tagged;
            });
            best = row.team.across(best, [](u64 a, u64 b) { return a < b ? a : b; });
            lowest = best + 1;
            if (row.exists && row.team.lane == 0) {
                const u32 to = row.team.number * (u32)k + place;
                element<Stored>(values, to) = map.load((u32)best);
                store(element<Index>(indices, to), (u32)best - row.start);
            }
        }
    }
};
