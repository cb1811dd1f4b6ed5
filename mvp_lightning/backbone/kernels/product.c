/* A matrix product in bf16 or int8. One instruction takes a group of inputs that fill 32 bits: two or four of them. */

#include "vectors.h"

#define PANEL 64 /* Outputs whose weights lie together. */
#define PANEL_VECTORS (PANEL / LANES)
#define TOKENS_AT_ONCE 6    /* Their sums fill 24 of the 32 registers. */
#define TOKENS_IN_CACHE 192 /* So many stay in a core's own cache while the panels pass by. */
#define WITH_DOT_PRODUCTS __attribute__((target("avx512bf16,avx512vnni")))
#define SPECIALISED WITH_DOT_PRODUCTS static inline __attribute__((always_inline))

typedef struct {
    int64_t tokens, groups, outputs;
    const uint32_t *states;   /* (tokens, groups) */
    const __m512i_u *weights; /* (outputs / PANEL, groups, PANEL) */
    const Unaligned *bias;
    uint16_t *result;          /* (tokens, outputs), in bf16 */
    const float *token_scales; /* These three are present in int8. */
    const Unaligned *output_scales;
    const __m512i_u *offsets; /* What a sum starts from, since a state's byte for zero is not 0. */
} Product;

/* `count` tokens from `first` on, times one panel. Meanwhile it fetches the weights from `ahead`, `step` bytes apart. */
SPECIALISED void multiply_tile(const Product at, const int is_int8, int64_t first, const int count, int64_t panel,
                               const char *ahead, int step) {
    const __m512i_u *weights = at.weights + panel * at.groups * PANEL_VECTORS;
    int64_t column = panel * PANEL_VECTORS;
    Integers integers[TOKENS_AT_ONCE][PANEL_VECTORS];
    Vector sums[TOKENS_AT_ONCE][PANEL_VECTORS];
    for (int i = 0; i < count; i++)
        for (int j = 0; j < PANEL_VECTORS; j++)
            if (is_int8) integers[i][j] = (Integers)at.offsets[column + j];
            else sums[i][j] = at.bias[column + j];
    for (int64_t k = 0; k < at.groups; k++) {
        __builtin_prefetch(ahead + k * step);
        for (int i = 0; i < count; i++)
            for (int j = 0; j < PANEL_VECTORS; j++) {
                __m512i state = _mm512_set1_epi32(at.states[(first + i) * at.groups + k]);
                __m512i weight = weights[k * PANEL_VECTORS + j];
                if (is_int8) integers[i][j] = (Integers)_mm512_dpbusd_epi32((__m512i)integers[i][j], state, weight);
                else sums[i][j] = _mm512_dpbf16_ps(sums[i][j], (__m512bh)state, (__m512bh)weight);
            }
    }
    for (int i = 0; i < count; i++) {
        for (int j = 0; is_int8 && j < PANEL_VECTORS; j++) {
            Vector scale = at.token_scales[first + i] * at.output_scales[column + j];
            sums[i][j] = _mm512_cvtepi32_ps((__m512i)integers[i][j]) * scale + at.bias[column + j];
        }
        for (int j = 0; j < PANEL_VECTORS; j += 2) {
            __m512i rounded = (__m512i)_mm512_cvtne2ps_pbh(sums[i][j + 1], sums[i][j]);
            _mm512_storeu_si512(at.result + (first + i) * at.outputs + (column + j) * LANES, rounded);
        }
    }
}

/* With few tokens, waiting for the weights takes as long as the arithmetic. So each tile fetches some of the next panel. */
SPECIALISED void multiply_panel(const Product at, const int is_int8, int64_t first, int64_t end, int64_t panel) {
    int tiles = (end - first + TOKENS_AT_ONCE - 1) / TOKENS_AT_ONCE, step = MIN(64, (4 * PANEL + tiles - 1) / tiles);
    const char *ahead = (const char *)(at.weights + (panel + 1) * at.groups * PANEL_VECTORS);
    for (int count; tiles; tiles--, first += count, ahead += at.groups * step) {
        count = (end - first + tiles - 1) / tiles; /* Equal tiles, since a small one leaves the CPU waiting for its sums. */
        switch (count) { /* A constant count lets the compiler keep the sums in registers. */
            case 1: multiply_tile(at, is_int8, first, 1, panel, ahead, step); break;
            case 2: multiply_tile(at, is_int8, first, 2, panel, ahead, step); break;
            case 3: multiply_tile(at, is_int8, first, 3, panel, ahead, step); break;
            case 4: multiply_tile(at, is_int8, first, 4, panel, ahead, step); break;
            case 5: multiply_tile(at, is_int8, first, 5, panel, ahead, step); break;
            default: multiply_tile(at, is_int8, first, TOKENS_AT_ONCE, panel, ahead, step);
        }
    }
}

WITH_DOT_PRODUCTS void multiply(const Product *product) {
#pragma omp parallel
    for (int64_t first = 0; first < product->tokens; first += TOKENS_IN_CACHE) {
        int64_t end = MIN(product->tokens, first + TOKENS_IN_CACHE);
#pragma omp for nowait
        for (int64_t panel = 0; panel < product->outputs / PANEL; panel++)
            if (product->token_scales) multiply_panel(*product, 1, first, end, panel);
            else multiply_panel(*product, 0, first, end, panel);
    }
}
