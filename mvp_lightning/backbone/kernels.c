/* The work of a frozen layer, for x86 CPUs with AVX-512. kernels.py checks the arguments.
 *
 * Sums are in fp32, and in an order that depends on neither the batch nor the number of threads. The threads are those
 * of the OpenMP runtime that torch has loaded.
 */

#include <immintrin.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#define LANES 16
#define TILE_ROWS 8
#define TILE_COLUMNS 32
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

static inline void prefetch(Matrix matrix, int64_t row, int64_t column) {
    __builtin_prefetch((char *)matrix.data + (row * matrix.stride + column) * (matrix.is_bf16 ? 2 : 4));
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

/* x Phi(x). The normal tail is formula 26.2.17 of Abramowitz and Stegun (1964), which is within 1e-7. */
static inline Vector gelu(Vector x) {
    Vector size = _mm512_abs_ps(x), t = 1 / (1 + 0.2316419f * size);
    Vector series = t * (0.31938153f + t * (-0.356563782f + t * (1.781477937f + t * (-1.821255978f + t * 1.330274429f))));
    return _mm512_max_ps(all(0), x) - size * 0.39894228f * series * exponential(-0.5f * x * x);
}

/* All that lies between two products, a token at a time. Torch would make a pass over memory for each step. */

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

static inline void normalise(Vector *x, const Steps *steps) {
    int count = steps->width / LANES;
    Vector sum = all(0), squares = all(0);
    for (int i = 0; i < count; i++) sum += x[i];
    float mean = _mm512_reduce_add_ps(sum) / steps->width;
    for (int i = 0; i < count; i++) squares += (x[i] - mean) * (x[i] - mean);
    float scale = 1 / sqrtf(_mm512_reduce_add_ps(squares) / steps->width + steps->norm_epsilon);
    for (int i = 0; i < count; i++) x[i] = (x[i] - mean) * scale * steps->norm_weight[i] + steps->norm_bias[i];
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
        for (int i = 0; i < count; i++) {
            x[i] = load(steps.input, token, i * LANES);
            if (steps.input_scales) x[i] = x[i] * steps.input_scales[token] + steps.bias[i];
            if (steps.has_gelu) x[i] = gelu(x[i]);
            if (steps.residual.data) x[i] += load(steps.residual, token, i * LANES);
        }
        if (steps.norm_weight) normalise(x, &steps);
        for (int i = 0; steps.states.data && i < count; i++) store(steps.states, token, i * LANES, x[i]);
        for (int i = 0; steps.operand.data && i < count; i++) store(steps.operand, token, i * LANES, x[i]);
        if (steps.bytes) round_to_bytes(x, &steps, token);
    }
}

/* Attention */

/* Rows lie end to end: row r has the queries from query_starts[r] to query_starts[r + 1], and likewise its keys. */
typedef struct {
    int64_t rows, heads, key_heads, size;
    double scale;
    const int64_t *query_starts, *key_starts;
    Matrix queries, keys, values, output;
    const float *mask; /* Added to the scores, if present. */
    int64_t mask_strides[3]; /* Between rows, heads and queries. */
} Attention;

/* c = a b, for TILE_ROWS rows of a, of which `depth` columns are read. `width` is a multiple of TILE_COLUMNS. */
static inline void multiply_rows(const float *a, int a_stride, const float *b, float *c, int depth, int width) {
    for (int column = 0; column < width; column += TILE_COLUMNS) {
        Vector sums[TILE_ROWS][2] = {0};
        for (int k = 0; k < depth; k++) {
            const Unaligned *pair = (const Unaligned *)(b + k * width + column);
            for (int i = 0; i < TILE_ROWS; i++)
                sums[i][0] += a[i * a_stride + k] * pair[0], sums[i][1] += a[i * a_stride + k] * pair[1];
        }
        for (int i = 0; i < TILE_ROWS; i++) {
            Unaligned *pair = (Unaligned *)(c + i * width + column);
            pair[0] = sums[i][0], pair[1] = sums[i][1];
        }
    }
}

/* Interleaving the two halves of a square four times over transposes it. */
static inline void transpose(Vector square[LANES]) {
    const __m512i first = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    const __m512i second = _mm512_add_epi32(first, _mm512_set1_epi32(LANES / 2));
    for (int round = 0; round < 4; round++) {
        Vector mixed[LANES];
        for (int i = 0; i < LANES / 2; i++) {
            mixed[2 * i] = _mm512_permutex2var_ps(square[i], first, square[i + LANES / 2]);
            mixed[2 * i + 1] = _mm512_permutex2var_ps(square[i], second, square[i + LANES / 2]);
        }
        memcpy(square, mixed, sizeof mixed);
    }
}

/* Turns `count` scores into the numerators of their softmax, and returns the denominator. */
static inline float exponentiate(Unaligned *scores, const float *mask, int count) {
    Vector highest = all(-INFINITY), sum = all(0);
    for (int i = 0; i * LANES < count; i++) {
        __mmask16 is_key = (1 << MIN(LANES, count - i * LANES)) - 1;
        Vector added = mask ? _mm512_maskz_loadu_ps(is_key, mask + i * LANES) : all(0);
        scores[i] = _mm512_mask_add_ps(all(-INFINITY), is_key, scores[i], added);
        highest = _mm512_max_ps(highest, scores[i]);
    }
    float top = _mm512_reduce_max_ps(highest);
    for (int i = 0; i * LANES < count; i++) sum += scores[i] = exponential(scores[i] - top);
    return _mm512_reduce_add_ps(sum);
}

static void attend_one_head(const Attention at, int64_t row, int64_t head) {
    int64_t first_query = at.query_starts[row], first_key = at.key_starts[row];
    int queries = at.query_starts[row + 1] - first_query, count = at.key_starts[row + 1] - first_key;
    int size = at.size, width = (count + TILE_COLUMNS - 1) / TILE_COLUMNS * TILE_COLUMNS;
    int column = head * size, key_column = head / (at.heads / at.key_heads) * size;
    _Alignas(64) float keys[size][width], values[count][size];
    _Alignas(64) float query[TILE_ROWS][size], scores[TILE_ROWS][width], output[TILE_ROWS][size];

    for (int d = 0; d < size; d += LANES) {
        for (int key = 0; key < width; key += LANES) {
            Vector square[LANES];
            for (int i = 0; i < LANES; i++) square[i] = load(at.keys, first_key + MIN(key + i, count - 1), key_column + d);
            transpose(square);
            for (int i = 0; i < LANES; i++) _mm512_store_ps(&keys[d + i][key], square[i]);
        }
        for (int key = 0; key < count; key++) _mm512_store_ps(&values[key][d], load(at.values, first_key + key, key_column + d));
    }

    for (int start = 0; start < queries; start += TILE_ROWS) {
        int real = MIN(TILE_ROWS, queries - start); /* The last query fills the rest of a tile. */
        for (int i = 0; i < TILE_ROWS; i++)
            for (int d = 0; d < size; d += LANES)
                _mm512_store_ps(&query[i][d], load(at.queries, first_query + start + MIN(i, real - 1), column + d) * (float)at.scale);
        multiply_rows(query[0], size, keys[0], scores[0], size, width);
        float sums[TILE_ROWS];
        for (int i = 0; i < real; i++) {
            int64_t place = row * at.mask_strides[0] + head * at.mask_strides[1] + (start + i) * at.mask_strides[2];
            sums[i] = exponentiate((Unaligned *)scores[i], at.mask ? at.mask + place : NULL, count);
        }
        multiply_rows(scores[0], width, values[0], output[0], count, size);
        for (int i = 0; i < real; i++)
            for (int d = 0; d < size; d += LANES)
                store(at.output, first_query + start + i, column + d, _mm512_load_ps(&output[i][d]) * (1 / sums[i]));
    }
}

void attend(const Attention *attention) {
#pragma omp parallel for collapse(2) schedule(guided)
    for (int64_t row = 0; row < attention->rows; row++)
        for (int64_t head = 0; head < attention->heads; head++) attend_one_head(*attention, row, head);
}

/* Attention in training, from a few prompt tokens to a frozen text. Each of the two products is the other's gradient. */

typedef struct {
    int64_t rows, heads, key_heads, queries, size, longest;
    const int64_t *starts;
    Matrix text;       /* Its keys or its values. */
    Unaligned *states; /* (rows, heads, queries, size) */
    float *scores;     /* (rows, heads, queries, longest) */
} Reading;

/* Either scores = states text^T, or states += scores text. */
void multiply_text(const Reading *reading, int gives_scores) {
#pragma omp parallel for schedule(dynamic)
    for (int64_t row = 0; row < reading->rows; row++) {
        const Reading at = *reading;
        int count = at.size / LANES, sharing = at.heads / at.key_heads;
        for (int64_t token = at.starts[row]; token < at.starts[row + 1]; token++)
            for (int head = 0; head < at.heads; head++)
                for (int query = 0, column = head / sharing * at.size; query < at.queries; query++) {
                    prefetch(at.text, token + 2, column + query * 2 * LANES); /* Each token is on a page of its own. */
                    int64_t place = (row * at.heads + head) * at.queries + query;
                    Unaligned *state = at.states + place * count;
                    float *score = at.scores + place * at.longest + token - at.starts[row];
                    if (gives_scores) {
                        Vector sum = all(0);
                        for (int i = 0; i < count; i++) sum += state[i] * load(at.text, token, column + i * LANES);
                        *score = _mm512_reduce_add_ps(sum);
                    } else {
                        for (int i = 0; i < count; i++) state[i] += *score * load(at.text, token, column + i * LANES);
                    }
                }
    }
}

/* A matrix product in bf16 or int8. One instruction takes a group of inputs that fill 32 bits: two or four of them. */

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
        __builtin_prefetch(ahead + k * step, 0, 2);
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
    for (; first < end; first += TOKENS_AT_ONCE, ahead += at.groups * step) {
        switch (end - first) { /* A constant count lets the compiler keep the sums in registers. */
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
