/* All that lies between two products, a token at a time. Torch would make a pass over memory for each step. */

#include "vectors.h"

/* The steps, in their order. Those whose first field is 0 are left out. */
typedef struct {
    int64_t tokens, width;
    Matrix input;
    const float *input_scales; /* An int8 product lacks each token's scale, and the bias. */
    const Unaligned *bias;
    int64_t has_gelu;
    Matrix residual;
    const Unaligned *norm_weight, *norm_bias;
    double norm_epsilon;
    Matrix states, operand; /* The result, and a copy in the next product's format. */
    uint8_t *bytes;         /* The result for an int8 product, as `Int8Linear` and `Int8Matrix` define it. */
    float *byte_scales;
    const Unaligned *shrink, *shift;
    int64_t zero;
} Steps;

static inline Vector normal_density(Vector x) {
    return 0.39894228f * exponential(-0.5f * x * x);
}

/* Phi(-|x|) over the density. This is formula 26.2.17 of Abramowitz and Stegun (1964), which is within 1e-7. */
static inline Vector mills_ratio(Vector x) {
    Vector t = 1 / (1 + 0.2316419f * _mm512_abs_ps(x));
    return t * (0.31938153f + t * (-0.356563782f + t * (1.781477937f + t * (-1.821255978f + t * 1.330274429f))));
}

/* x Phi(x) */
static inline Vector gelu(Vector x) {
    return _mm512_max_ps(all(0), x) - _mm512_abs_ps(x) * mills_ratio(x) * normal_density(x);
}

static inline Vector gelu_slope(Vector x) {
    Vector density = normal_density(x), tail = density * mills_ratio(x);
    return _mm512_mask_sub_ps(tail, _mm512_cmp_ps_mask(x, all(0), _CMP_GT_OQ), all(1), tail) + x * density;
}

static inline Vector input_of(const Steps *steps, int64_t token, int i) {
    Vector x = load(steps->input, token, i * LANES);
    if (steps->input_scales) x = x * steps->input_scales[token] + steps->bias[i];
    return x;
}

static inline Vector before_norm(const Steps *steps, int64_t token, int i) {
    Vector x = input_of(steps, token, i);
    if (steps->has_gelu) x = gelu(x);
    if (steps->residual.data) x += load(steps->residual, token, i * LANES);
    return x;
}

/* Gives a token a mean of 0 and a variance of 1, and returns the factor by which it was scaled. */
static inline float standardise(Vector *x, const Steps *steps) {
    int count = steps->width / LANES;
    Vector sum = all(0), squares = all(0);
    for (int i = 0; i < count; i++) sum += x[i];
    float mean = _mm512_reduce_add_ps(sum) / steps->width;
    for (int i = 0; i < count; i++) squares += (x[i] - mean) * (x[i] - mean);
    float scale = 1 / sqrtf(_mm512_reduce_add_ps(squares) / steps->width + steps->norm_epsilon);
    for (int i = 0; i < count; i++) x[i] = (x[i] - mean) * scale;
    return scale;
}

static inline void round_to_bytes(Vector *x, const Steps *steps, int64_t token) {
    int count = steps->width / LANES;
    Vector lowest = all(0), highest = all(0);
    for (int i = 0; i < count; i++) {
        x[i] = x[i] * steps->shrink[i] + steps->shift[i];
        lowest = _mm512_min_ps(lowest, x[i]), highest = _mm512_max_ps(highest, x[i]);
    }
    float zero = steps->zero, below = -_mm512_reduce_min_ps(lowest), above = _mm512_reduce_max_ps(highest);
    float scale = steps->byte_scales[token] = fmaxf(below / zero, above / (255 - zero)) + 1e-30f;
    __m128i *bytes = (__m128i *)(steps->bytes + token * steps->width);
    for (int i = 0; i < count; i++)
        _mm_storeu_si128(bytes + i, _mm512_cvtepi32_epi8(_mm512_cvtps_epi32(x[i] * (1 / scale) + zero)));
}

void between_products(const Steps *given) {
#pragma omp parallel for
    for (int64_t token = 0; token < given->tokens; token++) {
        const Steps steps = *given; /* A copy, which the compiler knows that no store changes. */
        int count = steps.width / LANES;
        Vector x[count];
        for (int i = 0; i < count; i++) x[i] = before_norm(&steps, token, i);
        if (steps.norm_weight) {
            standardise(x, &steps);
            for (int i = 0; i < count; i++) x[i] = x[i] * steps.norm_weight[i] + steps.norm_bias[i];
        }
        for (int i = 0; steps.states.data && i < count; i++) store(steps.states, token, i * LANES, x[i]);
        for (int i = 0; steps.operand.data && i < count; i++) store(steps.operand, token, i * LANES, x[i]);
        if (steps.bytes) round_to_bytes(x, &steps, token);
    }
}

/* Turns the gradient of the norm's output into that of its input, which it computes again. */
static inline void back_through_norm(Vector *gradient, const Steps *steps, int64_t token) {
    int count = steps->width / LANES;
    Vector x[count], sum = all(0), products = all(0);
    for (int i = 0; i < count; i++) x[i] = before_norm(steps, token, i);
    float scale = standardise(x, steps);
    for (int i = 0; i < count; i++) {
        gradient[i] *= steps->norm_weight[i];
        sum += gradient[i], products += gradient[i] * x[i];
    }
    float mean = _mm512_reduce_add_ps(sum) / steps->width, along = _mm512_reduce_add_ps(products) / steps->width;
    for (int i = 0; i < count; i++) gradient[i] = scale * (gradient[i] - mean - along * x[i]);
}

/* The result's gradient is the sum of the parts. `states` gets the residual's gradient, and `operand` the input's. */
void back_between_products(const Steps *given, const Matrix *parts, int part_count) {
#pragma omp parallel for
    for (int64_t token = 0; token < given->tokens; token++) {
        const Steps steps = *given;
        int count = steps.width / LANES;
        Vector gradient[count];
        for (int i = 0; i < count; i++) gradient[i] = load(parts[0], token, i * LANES);
        for (int part = 1; part < part_count; part++)
            for (int i = 0; i < count; i++) gradient[i] += load(parts[part], token, i * LANES);
        if (steps.norm_weight) back_through_norm(gradient, &steps, token);
        for (int i = 0; steps.states.data && i < count; i++) store(steps.states, token, i * LANES, gradient[i]);
        for (int i = 0; steps.has_gelu && i < count; i++) gradient[i] *= gelu_slope(input_of(&steps, token, i));
        for (int i = 0; i < count; i++) store(steps.operand, token, i * LANES, gradient[i]);
    }
}
