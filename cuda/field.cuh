// Prime fields in Montgomery form. Elements are fully reduced unless they are called loose, and have blst's memory
// layout.
#pragma once
#include "moduli.cuh"

// The running sum of an interleaved Montgomery product (CIOS in Koc, Acar and Kaliski, 1996).
//
// A 32 x 32 product covers two limbs, so the products of neighbouring limbs overlap. They go into two
// accumulators: t[0] for products that start at an even limb, t[1] for the others. Each row is then
// two chains of N/2 wide multiply-adds on aligned register pairs.
//
// Bound: the multiplicands of one step, and p, must sum to less than 2^(32 N). Then after step i the
// sum fits below limb i + N + 1 and no carry is lost.
template <class M>
class Columns {
    static constexpr int N = M::N;
    u32 t[2][2 * N] = {};

public:
    Columns() = default;
    // Starts from an integer of N limbs.
    INLINE explicit Columns(const u32* start) {
#pragma unroll
        for (int j = 0; j < N; j++) t[0][j] = start[j];
    }

    // Adds a[from..] b 2^(32 i).
    INLINE void add_row(int i, const u32* a, u32 b, int from = 0) {
        u32 *even = t[i & 1] + i, *odd = t[~i & 1] + i;
        Chain odds, evens;
#pragma unroll
        for (int j = 1; j < N; j += 2)
            if (j >= from) odds.mad(odd[j], odd[j + 1], a[j], b);
#pragma unroll
        for (int j = 0; j < N; j += 2)
            if (j >= from) evens.mad(even[j], even[j + 1], a[j], b);
        if (from < N - 1) odd[N] = evens.add(odd[N], 0);
    }

    // The same modulo 2^(32 N), which spoils the limbs from N on.
    INLINE void add_low_row(int i, const u32* a, u32 b, int from = 0) {
#pragma unroll
        for (int first = from; first < from + 2; first++) {
            u32* sum = t[(i + first) & 1] + i;
            Chain chain;
#pragma unroll
            for (int j = first; j < N; j += 2) {
                if (i + j < N - 1) chain.mad(sum[j], sum[j + 1], a[j], b);
                if (i + j == N - 1) sum[j] = chain.mad_low(a[j], b, sum[j]);
            }
        }
    }

    // Adds the multiple of p that clears limb i, and returns its factor.
    INLINE u32 clear_limb(int i) {
        u32 *even = t[i & 1] + i, *odd = t[~i & 1] + i;
        Chain odds, evens;
        u32 low = even[0] + odd[0], m = low * M::MINUS_INVERSE;
        if (i > 0) odds.add(even[0], odd[0]);
#pragma unroll
        for (int j = 1; j < N; j += 2) odds.mad(odd[j], odd[j + 1], m, M::modulus(j));
        evens.mad(low, even[1], m, M::modulus(0));
#pragma unroll
        for (int j = 2; j < N; j += 2) evens.mad(even[j], even[j + 1], m, M::modulus(j));
        odd[N] = evens.add(odd[N], 0);
        return m;
    }

    // The same with 2^(32 N) - p in place of p, for a p of 1 - 2^32 mod 2^64. Then the multiple is limb i
    // itself, which is returned, and its two lowest products are one addition.
    INLINE u32 clear_limb_by_complement(int i) {
        u32 *even = t[i & 1] + i, *odd = t[~i & 1] + i;
        Chain odds, evens;
        u32 m = evens.add(even[0], odd[0]);
        even[1] = evens.add(even[1], m);
#pragma unroll
        for (int j = 2; j < N; j += 2) evens.mad(even[j], even[j + 1], m, ~M::modulus(j));
        odd[N] = evens.add(odd[N], 0);
#pragma unroll
        for (int j = 3; j < N; j += 2) odds.mad(odd[j], odd[j + 1], m, ~M::modulus(j));
        return m;
    }

    // The sum over 2^(32 cleared), once that many low limbs are clear. With `carries` the highest of those need not be.
    template <int LIMBS>
    INLINE void finish(u32 (&out)[LIMBS], int cleared = N, bool carries = false) const {
        Chain chain;
        if (carries) chain.add(t[0][cleared - 1], t[1][cleared - 1]);
#pragma unroll
        for (int j = 0; j < LIMBS; j++) out[j] = chain.add(t[0][cleared + j], t[1][cleared + j]);
    }
};

template <class M>
struct alignas(16) Field {
    static constexpr int N = M::N;
    u32 limb[N];

    template <class F>
    INLINE static Field from_limbs(F f) {
        Field r;
#pragma unroll
        for (int j = 0; j < N; j++) r.limb[j] = f(j);
        return r;
    }
    INLINE static Field zero() { return {}; }
    INLINE static Field one() { return from_limbs([](int j) { return M::one(j); }); }
    INLINE static Field modulus() { return from_limbs([](int j) { return M::modulus(j); }); }
    INLINE static Field select(bool first, const Field& a, const Field& b) {
        return from_limbs([&](int j) { return first ? a.limb[j] : b.limb[j]; });
    }

    INLINE bool is_zero() const {
        u32 any = 0;
#pragma unroll
        for (int j = 0; j < N; j++) any |= limb[j];
        return any == 0;
    }

    // The difference as integers mod 2^(32 N). `borrow` says whether b is the greater.
    INLINE Field minus(const Field& b, bool& borrow) const {
        Chain chain;
        Field r = from_limbs([&](int j) { return chain.sub(limb[j], b.limb[j]); });
        borrow = chain.sub(0, 0) != 0;
        return r;
    }
    INLINE Field plus(const Field& b) const {
        Chain chain;
        return from_limbs([&](int j) { return chain.add(limb[j], b.limb[j]); });
    }
    // From [0, 2p) to [0, p).
    INLINE Field reduced() const {
        bool below;
        Field less = minus(modulus(), below);
        return select(below, *this, less);
    }
    // Takes 2p away, unless this is less.
    INLINE Field less_twice_the_modulus() const {
        bool below;
        Field twice = from_limbs([](int j) { return M::modulus(j) << 1 | (j ? M::modulus(j - 1) >> 31 : 0); });
        Field less = minus(twice, below);
        return select(below, *this, less);
    }
    // p - x. It is p, not 0, for x = 0, which a product tolerates and nothing else does.
    INLINE Field complement() const {
        bool borrow;
        return modulus().minus(*this, borrow);
    }

    INLINE Field operator+(const Field& b) const { return plus(b).reduced(); }
    INLINE Field operator-(const Field& b) const {
        bool borrow;
        Field difference = minus(b, borrow);
        Chain chain;
        return from_limbs([&](int j) { return chain.add_if(borrow, difference.limb[j], M::modulus(j)); });
    }
    INLINE Field operator-() const { return zero() - *this; }
    INLINE Field half() const {
        Chain chain;
        Field even = from_limbs([&](int j) { return chain.add_if(limb[0] & 1, limb[j], M::modulus(j)); });
        return from_limbs([&](int j) { return __funnelshift_r(even.limb[j], j + 1 < N ? even.limb[j + 1] : 0, 1); });
    }

    // x word / 2^32, which is one step of a product: 2 N wide multiply-adds.
    INLINE Field times_word(u32 word) const {
        Columns<M> sum;
        sum.add_row(0, limb, word);
        sum.clear_limb(0);
        Field r;
        sum.finish(r.limb, 1);
        return r.reduced();
    }

    // a[0] b[0] + ... + a[K-1] b[K-1] with one reduction: (K + 1) N^2 wide multiply-adds.
    template <int K>
    INLINE static Field dot(const Field (&a)[K], const Field (&b)[K]) {
        static_assert((K + 1) * (M::modulus(N - 1) + 1ull) <= 1ull << 32, "see the bound of Columns");
        Columns<M> sum;
#pragma unroll
        for (int i = 0; i < N; i++) {
#pragma unroll
            for (int k = 0; k < K; k++) sum.add_row(i, a[k].limb, b[k].limb[i]);
            sum.clear_limb(i);
        }
        Field r;
        sum.finish(r.limb);
        return r.reduced();
    }
    // 2 N^2 wide multiply-adds, and 2 N fewer with the scalar modulus. That adds m (2^(32 N) - p) to the
    // product, and so has to take m from the quotient.
    INLINE friend Field operator*(Field a, Field b) {
        if constexpr (M::modulus(0) == 1 && M::modulus(1) == 0xffffffff) {
            Columns<M> sum;
            Field quotient, m = from_limbs([&](int i) {
                sum.add_row(i, a.limb, b.limb[i]);
                return sum.clear_limb_by_complement(i);
            });
            sum.finish(quotient.limb);
            return quotient - m;
        } else {
            return dot<1>({a}, {b});
        }
    }
    // a b - c d.
    INLINE static Field cross(const Field& a, const Field& b, const Field& c, const Field& d) {
        return dot<2>({a, c.complement()}, {b, d});
    }

    // a[0]^2 + ... + a[K-1]^2 with one reduction. Row i multiplies limb i by itself and by twice the limbs above it,
    // so each pair of limbs meets once: K N (N + 1) / 2 + N^2 wide multiply-adds.
    template <int K>
    INLINE static Field squares(const Field (&a)[K]) {
        static_assert((2 * K + 1) * (M::modulus(N - 1) + 1ull) <= 1ull << 32, "see the bound of Columns");
        Field twice[K];
#pragma unroll
        for (int k = 0; k < K; k++) twice[k] = a[k].plus(a[k]);
        Columns<M> sum;
#pragma unroll
        for (int i = 0; i < N; i++) {
#pragma unroll
            for (int k = 0; k < K; k++) {
                Field row = from_limbs([&](int j) {
                    return j == i ? a[k].limb[j] : j == i + 1 ? a[k].limb[j] << 1 : twice[k].limb[j];
                });
                sum.add_row(i, row.limb, a[k].limb[i], i);
            }
            sum.clear_limb(i);
        }
        Field r;
        sum.finish(r.limb);
        return r.reduced();
    }
    INLINE Field square() const { return squares<1>({*this}); }

    // Out of Montgomery form, by a reduction alone: N^2 wide multiply-adds. The result times 2^(32 N) is
    // `quotient` p, with this as the remainder.
    INLINE Field to_integer(Field& quotient) const {
        Columns<M> sum(limb);
        quotient = from_limbs([&](int i) { return sum.clear_limb(i); });
        Field r;
        sum.finish(r.limb);
        return r;
    }
    INLINE Field to_integer() const {
        Field quotient;
        return to_integer(quotient);
    }
    INLINE Field from_integer() const { return *this * from_limbs([](int j) { return M::r_squared(j); }); }
};

// A factor w of several products, which share most of their Montgomery reductions.
//
// The other factor is cut into three parts, and each part meets a copy of w that is already divided by as many limbs as
// lie above that part. So a product clears only one part's limbs. In the base field the copies cost 96 wide
// multiply-adds and each product 192, where a product alone takes 288.
//
// Products are loose: x w is below (3 + x w / (2^(32 N) p)) p. In the base field, with w under 3.4 p, that is under
// 3.4 p again if x is reduced, and under 4.3 p if x is under 3.7 p. The bound of Columns allows such a w.
template <class M>
class CommonFactor {
    static constexpr int N = M::N, PARTS = 3, PART = N / PARTS;
    Field<M> copies[PARTS];

public:
    INLINE explicit CommonFactor(const Field<M>& w) {
        copies[PARTS - 1] = w;
#pragma unroll
        for (int k = PARTS - 1; k > 0; k--) {
            Columns<M> sum(copies[k].limb);
#pragma unroll
            for (int i = 0; i < PART; i++) sum.clear_limb(i);
            sum.finish(copies[k - 1].limb, PART);
        }
    }

    INLINE Field<M> operator*(const Field<M>& x) const {
        Columns<M> sum;
#pragma unroll
        for (int i = 0; i < PART; i++) {
#pragma unroll
            for (int k = 0; k < PARTS; k++) sum.add_row(i, copies[k].limb, x.limb[k * PART + i]);
            sum.clear_limb(i);
        }
        Field<M> r;
        sum.finish(r.limb, PART);
        return r;
    }

    // The reduced product, for a reduced x.
    INLINE Field<M> times(const Field<M>& x) const { return (*this * x).less_twice_the_modulus().reduced(); }
};

typedef Field<BaseModulus> Fp;
typedef Field<ScalarModulus> Fr;
