/* What all the kernels use. They are for x86 CPUs with AVX-512, and the Python file beside each checks its arguments.
 *
 * Sums are in fp32, and in an order that depends on neither the batch nor the number of threads. The threads are those
 * of the OpenMP runtime that torch has loaded.
 */

#include <immintrin.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#define LANES 16
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define all _mm512_set1_ps

typedef __m512 Vector;
typedef __m512_u Unaligned;
typedef int32_t Integers __attribute__((vector_size(64)));

/* A matrix in fp32 or bf16, whose rows are `stride` numbers apart. One with no `data` is absent. */
typedef struct {
    void *data;
    int64_t stride, is_bf16;
} Matrix;

static inline Vector load(Matrix matrix, int64_t row, int64_t column) {
    int64_t at = row * matrix.stride + column;
    if (!matrix.is_bf16) return _mm512_loadu_ps((float *)matrix.data + at);
    __m256i halves = _mm256_loadu_si256((__m256i *)((uint16_t *)matrix.data + at));
    return (Vector)_mm512_slli_epi32(_mm512_cvtepu16_epi32(halves), 16);
}

static inline void store(Matrix matrix, int64_t row, int64_t column, Vector x) {
    int64_t at = row * matrix.stride + column;
    if (!matrix.is_bf16) {
        _mm512_storeu_ps((float *)matrix.data + at, x);
        return;
    }
    typedef uint32_t Bits __attribute__((vector_size(64)));
    Bits nearest = ((Bits)x + 0x7fff + (((Bits)x >> 16) & 1)) >> 16; /* A tie goes to the even number. */
    _mm256_storeu_si256((__m256i *)((uint16_t *)matrix.data + at), _mm512_cvtepi32_epi16((__m512i)nearest));
}

/* e^x for x <= 0, as 2^n e^r with |r| <= ln(2) / 2. Below e^-80 it is 0, since subnormal numbers are slow. */
static inline Vector exponential(Vector x) {
    Vector n = _mm512_roundscale_ps(x * 1.44269504f, _MM_FROUND_TO_NEAREST_INT), r = x - n * 0.693147181f;
    Vector series = 1 + r * (1 + r * (1.f / 2 + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720))))));
    return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x, all(-80), _CMP_NLT_UQ), series, n);
}
