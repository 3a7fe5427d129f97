/* Folds each row of a map's values.
 *
 * A few long rows are cut into `parts` of `share` positions, so that the whole device has work.
 * Their totals go to `totals`, part by part, and a second launch folds those.
 */
template <class Source, class Fold, class Out> struct Reduce : ReduceFields {
    typedef typename Source::Value Value;
    typedef typename Fold::Total Total;
    Source map;

    RL_INLINE void run() const {
        const Team team(team_size);
        u32 part = team.number;
        const u32 row = divide(part, rows);
        const bool has_work = part < parts;
        Total total = Fold::identity();
        if (const idx left = length - part * share; has_work && left > 0) {
            const u32 start = (u32)(row * length + part * share);
            const u32 end = start + (u32)(left < share ? left : share);
            for (u32 first = start + team.lane; first < end; first += BATCH * team.size)
                visit<BATCH>(map, first, team.size, end, [&](int, u32, Value value) {
                    total = Fold::combine(total, (Total)value);
                });
        }
        total = team.across(total, [](Total a, Total b) { return Fold::combine(a, b); });
        if (!has_work || team.lane != 0) return;
        if (totals) ((Total *)totals)[team.number] = total;
        else store(((Out *)out)[row], Fold::conclude(total, terms));
    }
};
