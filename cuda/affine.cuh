// Sums the pieces of pieces.cuh by affine additions.
//
// A thread works on many pieces at once, each in a slot. A sweep over the slots finishes each one's addition and
// begins its next, and then one inversion serves all that were begun. The next sweep runs the other way. Between
// sweeps a slot has only its slope in memory: the sum so far follows from that and the last point, which is read again.
//
// In G1 an addition takes 1,470 wide multiply-adds where XYZZ takes 2,412. But it moves about 450 bytes, so it pays
// only on a card with fast memory.
#pragma once
#include "inbox.cuh"
#include "pieces.cuh"
#include "slopes.cuh"

constexpr u32 MOST_SLOTS = 96;

// A row is CURVE_BLOCK pieces of nearly one length, which a block's threads have in the same slot. Blocks claim rows as
// slots fall free, the longest first. So neither the scalars' skew nor the blocks' unequal speeds unbalance them.
template <class F>
struct AffineSums {
    Pieces pieces;
    Points<F> points;
    const u32* order;  // the pieces, longest first
    Affine<F>* sums;   // of each piece
    Slope<F>* slopes;  // for each slot of each thread
    u32* queues;       // `pieces.longest` entries for each of those
    u32* claimed;      // the rows that blocks have taken; it starts at zero
    u32 slots;
};

// One slot of one thread.
template <class F>
struct Slot {
    Quad* quads;  // a begun addition
    u32* queue;

    INLINE Slot(const AffineSums<F>& a, u32 slot) {
        u32 first = (blockIdx.x * a.slots + slot) * CURVE_BLOCK;
        quads = reinterpret_cast<Quad*>(a.slopes) + (first * u32(sizeof(Slope<F>) / sizeof(Quad)) + threadIdx.x);
        queue = a.queues + (first * a.pieces.longest + threadIdx.x);
    }

    // The entry that is added when `left` additions follow it. It is NONE past the end of a short piece.
    INLINE u32& entry(u32 left) const { return queue[left * CURVE_BLOCK]; }

    // The slope, of which `head` has the leading bytes.
    INLINE Slope<F> slope(const Affine<F>& head) const {
        Slope<F> slope;
        memcpy(&slope, &head, sizeof head);
        if constexpr (sizeof(Slope<F>) > sizeof head) slope.run = load_spread<F>(quads + Inbox<F>::QUADS * CURVE_BLOCK);
        return slope;
    }
};

// An addition that needs no chord is done at once. Its slot then holds the sum, with this spare bit of x set.
constexpr u32 DONE = 1u << 31;
INLINE u32& top_word(Fp& x) { return x.limb[Fp::N - 1]; }
INLINE u32& top_word(Fp2& x) { return top_word(x.re); }

// a + b, where one is infinite or they have the same x. Doublings are too rare to be worth a share of the inversion.
template <class F>
OUTLINE Affine<F> add_without_chord(Affine<F> a, Affine<F> b) {
    if (a.is_infinite()) return b;
    if (b.is_infinite()) return a;
    F run = a.y + b.y;
    if (run.is_zero()) return {F::zero(), F::zero()};
    F square = a.x.square(), slope = (square + square + square) * inverse(run);
    F x = slope.square() - a.x - a.x;
    return {x, slope * (a.x - x) - a.y};
}

// A thread keeps its sum times the sign of the last entry. Then a point is added as it lies in memory, to the sum or
// its negative, and finishing the addition needs no sign.
template <class F>
INLINE Affine<F> with_sign(const Affine<F>& point, u32 entry) {
    return {point.x, entry & NEGATIVE ? -point.y : point.y};
}

// `point` is that of entry `next`, and `last` is the entry before.
template <class F>
INLINE void begin_addition(const Slot<F>& slot, const Affine<F>& sum, u32 last, const Affine<F>& point, u32 next,
                           Fp& product) {
    F run = point.x - sum.x;
    if (next == NONE || sum.is_infinite() || point.is_infinite() || run.is_zero()) {
        Affine<F> done = with_sign(sum, last ^ next);
        if (next != NONE) done = add_without_chord(done, point);
        top_word(done.x) |= DONE;
        store_spread(slot.quads, done);
    } else {
        F rise = Slope<F>::rise(sum.y, point.y, (last ^ next) & NEGATIVE);
        store_spread(slot.quads, Slope<F>::begin(rise, run, product));
    }
}

// Finishes the addition of entry `last`, whose slot is in the inbox, and fetches the point of `next` there.
template <class F>
INLINE Affine<F> finish_addition(const Slot<F>& slot, const Points<F>& points, u32 last, u32 next, Fp& reciprocal) {
    Affine<F> head = Inbox<F>::take();
    if (top_word(head.x) & DONE) {
        top_word(head.x) &= ~DONE;
        Inbox<F>::fetch(points, next);
        return head;
    }
    // In G1 the last product is too short to hide a fetch, so both points are under way at once. G2 has no room for
    // a second inbox, and longer products.
    constexpr bool HAS_TWO_INBOXES = sizeof(F) == sizeof(Fp);
    Inbox<F, HAS_TWO_INBOXES>::fetch(points, last);
    if (HAS_TWO_INBOXES) Inbox<F>::fetch(points, next);
    Slope<F> begun = slot.slope(head);
    // x3 = slope^2 - x1 - x2, where x1 = x2 - run.
    F slope = begun.finish(reciprocal), x = slope.square() + begun.run;
    Affine<F> point = Inbox<F, HAS_TWO_INBOXES>::take();
    if (!HAS_TWO_INBOXES) Inbox<F>::fetch(points, next);
    x = x - point.x - point.x;
    return {x, slope * (point.x - x) - point.y};
}

// What a block knows of one of its slots.
struct SlotState {
    u32 row;
    u32 left;  // the additions that are not finished; 0 if the slot is free
};

// Takes the next row for the whole block. It is NONE once there are no more.
template <class F>
INLINE u32 claim_row(const AffineSums<F>& a) {
    __shared__ u32 row;
    if (threadIdx.x == 0) row = atomicAdd(a.claimed, 1);
    __syncthreads();
    return u64(row) * CURVE_BLOCK < a.pieces.total() ? row : NONE;
}

// This thread's piece of a row, or NONE.
template <class F>
INLINE u32 piece_of(const AffineSums<F>& a, u32 row) {
    u32 rank = row * CURVE_BLOCK + threadIdx.x;
    return rank < a.pieces.total() ? a.order[rank] : NONE;
}

// Copies the entries of this thread's piece into its slot, for `additions` additions and the point that they start
// from. Read in place, one at each sweep, each entry would cost a whole sector of memory.
template <class F>
INLINE void queue_entries(const AffineSums<F>& a, const Slot<F>& slot, u32 piece, u32 additions) {
    u32 first = piece == NONE ? 0 : a.pieces.firsts[piece], len = piece == NONE ? 0 : a.pieces.len(piece);
    constexpr u32 AT_ONCE = 8;
#pragma unroll 1
    for (u32 done = 0; done <= additions; done += AT_ONCE) {
        u32 entries[AT_ONCE];
#pragma unroll
        for (u32 k = 0; k < AT_ONCE; k++) entries[k] = done + k < len ? a.pieces.lists.entry(first + done + k) : NONE;
#pragma unroll
        for (u32 k = 0; k < AT_ONCE; k++)
            if (done + k <= additions) slot.entry(additions - done - k) = entries[k];
    }
}

// The entry whose addition is begun in a slot, and the one after it.
struct TwoEntries {
    u32 last, next;
};

// Fetches a slot with `left` additions that are not finished: its head into the inbox, and its `entries`.
template <class F>
INLINE void fetch_slot(const Slot<F>& slot, u32 left, TwoEntries& entries) {
    if (left == 0) return;
    Inbox<F>::fetch(slot.quads, CURVE_BLOCK);
    start_copy(&entries.last, &slot.entry(left - 1));
    if (left > 1) start_copy(&entries.next, &slot.entry(left - 2));
}

template <class F>
INLINE void sum_pieces(const AffineSums<F>& a) {
    __shared__ SlotState states[MOST_SLOTS];
    // The additions need the registers.
    __shared__ TwoEntries fetched[CURVE_BLOCK];
    __shared__ Fp products[CURVE_BLOCK], reciprocals[CURVE_BLOCK];
    for (u32 i = threadIdx.x; i < a.slots; i += CURVE_BLOCK) states[i] = {NONE, 0};
    __syncthreads();

    bool has_rows_left = true;
    for (u32 sweep = 0;; sweep++) {
        auto slot_at = [&](u32 step) { return sweep % 2 ? a.slots - 1 - step : step; };
        auto fetch_step = [&](u32 step) {
            if (step < a.slots) fetch_slot(Slot<F>(a, slot_at(step)), states[slot_at(step)].left, fetched[threadIdx.x]);
        };
        products[threadIdx.x] = Fp::one();
        bool has_begun = false;
        fetch_step(0);
#pragma unroll 1
        for (u32 step = 0; step < a.slots; step++) {
            SlotState state = states[slot_at(step)];
            if (state.left == 0 && !has_rows_left) {
                fetch_step(step + 1);
                continue;
            }
            Slot<F> slot(a, slot_at(step));
            u32 last = NONE, next = NONE;
            Affine<F> sum;
            if (state.left > 0) {
                await_copies();
                last = fetched[threadIdx.x].last, next = state.left > 1 ? fetched[threadIdx.x].next : NONE;
                sum = finish_addition(slot, a.points, last, next, reciprocals[threadIdx.x]);
                u32 piece = --state.left == 0 ? piece_of(a, state.row) : NONE;
                if (piece != NONE) a.sums[piece] = with_sign(sum, last);
            }
            if (state.left == 0 && has_rows_left) {
                state.row = claim_row(a);
                has_rows_left = state.row != NONE;
                if (has_rows_left) {
                    // A row's first piece is its longest. A lone entry is added to infinity.
                    state.left = max(a.pieces.len(a.order[state.row * CURVE_BLOCK]), 2u) - 1;
                    queue_entries(a, slot, piece_of(a, state.row), state.left);
                    last = slot.entry(state.left), next = slot.entry(state.left - 1);
                    Inbox<F>::fetch(a.points, next);
                    sum = last == NONE ? Affine<F>{F::zero(), F::zero()} : *a.points.place(last);
                }
            }
            Affine<F> point = Inbox<F>::take();
            fetch_step(step + 1);
            if (state.left > 0) {
                begin_addition(slot, sum, last, point, next, products[threadIdx.x]);
                has_begun = true;
            }
            // This also keeps the warps in step, so that they share the misses of the instruction caches.
            // Without it the kernel takes 8% longer.
            __syncthreads();
            if (threadIdx.x == 0) states[slot_at(step)] = state;
        }
        if (!has_begun) return;
        reciprocals[threadIdx.x] = invert_together(products, blockIdx.x + sweep);
    }
}
