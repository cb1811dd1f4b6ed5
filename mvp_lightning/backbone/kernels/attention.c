/* Softmax attention within rows that lie end to end, and its gradient. A thread takes one head of one row at a time. */

#include "vectors.h"

#define TILE_ROWS 4
#define TILE_COLUMNS 32

/* The keys and values of row r are the tokens from starts[r] to starts[r + 1]. With no `starts`, there are none. */
typedef struct {
    const int64_t *starts;
    Matrix keys, values;
    const int64_t *distances; /* If frozen rows do not lie end to end: how many bytes from the first row each one is. */
} Keys;

typedef struct {
    int64_t rows, heads, key_heads, size;
    double scale;
    const int64_t *query_starts;
    Matrix queries;
    Keys own, frozen; /* A row attends to both, in this order. The frozen ones get no gradient. */
    const float *mask;       /* Added to the scores, if present. */
    int64_t mask_strides[3]; /* Between rows, heads and queries. */
} Attention;

/* One head of one row's keys. `width` is their count, rounded up to whole tiles. */
typedef struct {
    int64_t row, first_own, first_frozen, frozen_distance;
    int column, size, own_count, count, width;
} Head;

static inline Head head_of(const Attention *at, int64_t row, int key_head) {
    Head head = {row, at->own.starts[row], 0, 0, key_head * at->size, at->size};
    head.count = head.own_count = at->own.starts[row + 1] - head.first_own;
    if (at->frozen.starts) {
        if (at->frozen.distances) head.frozen_distance = at->frozen.distances[row];
        else head.first_frozen = at->frozen.starts[row];
        head.count += at->frozen.starts[row + 1] - at->frozen.starts[row];
    }
    head.width = (head.count + TILE_COLUMNS - 1) / TILE_COLUMNS * TILE_COLUMNS;
    return head;
}

/* Tokens that follow each other in a matrix. */
typedef struct {
    Matrix matrix;
    int64_t first, count;
} Span;

static inline Span own_span(Matrix own, Head head) {
    return (Span){own, head.first_own, head.own_count};
}

static inline Span frozen_span(Matrix frozen, Head head) {
    frozen.data = (void *)((intptr_t)frozen.data + head.frozen_distance);
    return (Span){frozen, head.first_frozen, head.count - head.own_count};
}

static inline void prefetch(Matrix matrix, int64_t row, int64_t column) {
    __builtin_prefetch((char *)matrix.data + (row * matrix.stride + column) * (matrix.is_bf16 ? 2 : 4), 0, 2);
}

/* Copies `count` tokens of a head, times `scale`, and fills the rest of `rows` with zeros. */
static inline void read_tokens(float *into, int rows, Matrix from, int64_t first, int count, int column, int size, float scale) {
    for (int i = 0; i < count; i++)
        for (int d = 0; d < size; d += LANES) {
            prefetch(from, first + i, column + size + d); /* The next head's, since each token may be on a page of its own. */
            _mm512_store_ps(into + i * size + d, load(from, first + i, column + d) * scale);
        }
    memset(into + count * size, 0, (rows - count) * size * sizeof(float));
}

static inline void write_tokens(Matrix into, int64_t first, int count, int column, const float *from, int size, float scale) {
    for (int i = 0; i < count; i++)
        for (int d = 0; d < size; d += LANES) store(into, first + i, column + d, _mm512_load_ps(from + i * size + d) * scale);
}

/* Copies a head's keys or its values, as (width, size). */
static inline void read_head(float *into, Matrix own, Matrix frozen, Head head) {
    read_tokens(into, head.own_count, own, head.first_own, head.own_count, head.column, head.size, 1);
    into += head.own_count * head.size;
    Span span = frozen_span(frozen, head);
    read_tokens(into, head.width - head.own_count, span.matrix, span.first, span.count, head.column, head.size, 1);
}

/* From (width, size) to (size, width). Interleaving the two halves of a square four times over transposes it. */
static inline void transpose(float *into, const float *from, Head head) {
    const __m512i first = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    const __m512i second = _mm512_add_epi32(first, _mm512_set1_epi32(LANES / 2));
    for (int key = 0; key < head.width; key += LANES)
        for (int d = 0; d < head.size; d += LANES) {
            Vector square[LANES], mixed[LANES];
            for (int i = 0; i < LANES; i++) square[i] = _mm512_load_ps(from + (key + i) * head.size + d);
            for (int round = 0; round < 4; round++) {
                for (int i = 0; i < LANES / 2; i++) {
                    mixed[2 * i] = _mm512_permutex2var_ps(square[i], first, square[i + LANES / 2]);
                    mixed[2 * i + 1] = _mm512_permutex2var_ps(square[i], second, square[i + LANES / 2]);
                }
                memcpy(square, mixed, sizeof mixed);
            }
            for (int i = 0; i < LANES; i++) _mm512_store_ps(into + (d + i) * head.width + key, square[i]);
        }
}

/* c = a b, or c += a b, for TILE_ROWS rows of a, of which `depth` columns are read. b and c are `width` wide. */
static inline void multiply_tile(float *c, int adds, const float *a, int row_stride, int column_stride, const float *b,
                                 int depth, int width) {
    for (int column = 0; column < width; column += TILE_COLUMNS) {
        Vector sums[TILE_ROWS][2];
        for (int i = 0; i < TILE_ROWS; i++)
            for (int j = 0; j < 2; j++) sums[i][j] = adds ? _mm512_load_ps(c + i * width + column + j * LANES) : all(0);
        for (int k = 0; k < depth; k++) {
            const Unaligned *pair = (const Unaligned *)(b + k * width + column);
            for (int i = 0; i < TILE_ROWS; i++)
                for (int j = 0; j < 2; j++) sums[i][j] += a[i * row_stride + k * column_stride] * pair[j];
        }
        for (int i = 0; i < TILE_ROWS; i++)
            for (int j = 0; j < 2; j++) _mm512_store_ps(c + i * width + column + j * LANES, sums[i][j]);
    }
}

static inline void softmax(Unaligned *scores, const float *mask, int count) {
    Vector highest = all(-INFINITY), sum = all(0);
    for (int i = 0; i * LANES < count; i++) {
        __mmask16 is_key = (1 << MIN(LANES, count - i * LANES)) - 1;
        Vector added = mask ? _mm512_maskz_loadu_ps(is_key, mask + i * LANES) : all(0);
        scores[i] = _mm512_mask_add_ps(all(-INFINITY), is_key, scores[i], added);
        highest = _mm512_max_ps(highest, scores[i]);
    }
    float top = _mm512_reduce_max_ps(highest);
    for (int i = 0; i * LANES < count; i++) sum += scores[i] = exponential(scores[i] - top);
    float share = 1 / _mm512_reduce_add_ps(sum);
    for (int i = 0; i * LANES < count; i++) scores[i] *= share;
}

/* Turns the gradient of a softmax's weights into that of its scores. */
static inline void back_through_softmax(Unaligned *gradient, const Unaligned *weights, int count) {
    Vector sum = all(0);
    for (int i = 0; i * LANES < count; i++) sum += weights[i] * gradient[i];
    float mean = _mm512_reduce_add_ps(sum);
    for (int i = 0; i * LANES < count; i++) gradient[i] = weights[i] * (gradient[i] - mean);
}

static inline const float *mask_of(const Attention *at, Head head, int query_head, int64_t token) {
    const int64_t *strides = at->mask_strides, query = token - at->query_starts[head.row];
    return at->mask ? at->mask + head.row * strides[0] + query_head * strides[1] + query * strides[2] : NULL;
}

/* Reads `count` queries from `first` on, scaled, and gives their weights for the transposed keys, (TILE_ROWS, width). */
static inline void weigh(float *weights, float *queries, const float *keys, const Attention *at, Head head, int query_head,
                         int64_t first, int count) {
    read_tokens(queries, TILE_ROWS, at->queries, first, count, query_head * head.size, head.size, at->scale);
    multiply_tile(weights, 0, queries, head.size, 1, keys, head.size, head.width);
    for (int i = 0; i < count; i++)
        softmax((Unaligned *)(weights + i * head.width), mask_of(at, head, query_head, first + i), head.count);
}

/* A row with few queries does not repay copying its keys. The next functions read them in place, for one query. */
static inline int has_few_queries(const Attention *at, int64_t row) {
    return (at->query_starts[row + 1] - at->query_starts[row]) * (at->heads / at->key_heads) <= TILE_ROWS;
}

/* The product of a vector with each token of a head. */
static inline void dot_each(float *into, const float *vector, Matrix own, Matrix frozen, Head head) {
    Span spans[2] = {own_span(own, head), frozen_span(frozen, head)};
    memset(into + head.count, 0, (head.width - head.count) * sizeof(float));
    for (Span *span = spans; span < spans + 2; span++)
        for (int64_t token = span->first; token < span->first + span->count; token++) {
            Vector sum = all(0);
            for (int d = 0; d < head.size; d += TILE_COLUMNS) {
                prefetch(span->matrix, token, head.column + head.size + d);
                sum += load(span->matrix, token, head.column + d) * _mm512_load_ps(vector + d) +
                       load(span->matrix, token, head.column + d + LANES) * _mm512_load_ps(vector + d + LANES);
            }
            *into++ = _mm512_reduce_add_ps(sum);
        }
}

/* The sum of a head's tokens, each times its weight. */
static inline void sum_each(float *into, const float *weights, Matrix own, Matrix frozen, Head head) {
    Span spans[2] = {own_span(own, head), frozen_span(frozen, head)};
    for (int d = 0; d < head.size; d += TILE_COLUMNS) {
        Vector sums[2] = {all(0), all(0)};
        const float *weight = weights;
        for (Span *span = spans; span < spans + 2; span++)
            for (int64_t token = span->first; token < span->first + span->count; token++, weight++) {
                prefetch(span->matrix, token, head.column + head.size + d);
                for (int j = 0; j < 2; j++) sums[j] += *weight * load(span->matrix, token, head.column + d + j * LANES);
            }
        for (int j = 0; j < 2; j++) _mm512_store_ps(into + d + j * LANES, sums[j]);
    }
}

/* As `weigh`, for one query. */
static inline void weigh_one(float *weights, float *query, const Attention *at, Head head, int query_head, int64_t token) {
    read_tokens(query, 1, at->queries, token, 1, query_head * head.size, head.size, at->scale);
    dot_each(weights, query, at->own.keys, at->frozen.keys, head);
    softmax((Unaligned *)weights, mask_of(at, head, query_head, token), head.count);
}

static void attend_in_place(const Attention at, Matrix output, int64_t row, int key_head) {
    Head head = head_of(&at, row, key_head);
    int size = head.size, sharing = at.heads / at.key_heads;
    _Alignas(64) float vector[size], weights[head.width];
    for (int query_head = key_head * sharing; query_head < (key_head + 1) * sharing; query_head++)
        for (int64_t token = at.query_starts[row]; token < at.query_starts[row + 1]; token++) {
            weigh_one(weights, vector, &at, head, query_head, token);
            sum_each(vector, weights, at.own.values, at.frozen.values, head);
            write_tokens(output, token, 1, query_head * size, vector, size, 1);
        }
}

static void attend_one_head(const Attention at, Matrix output, int64_t row, int key_head) {
    Head head = head_of(&at, row, key_head);
    int size = head.size, width = head.width, sharing = at.heads / at.key_heads;
    _Alignas(64) float keys[size * width], values[width * size], tile[TILE_ROWS * size], weights[TILE_ROWS * width];
    read_head(values, at.own.keys, at.frozen.keys, head); /* `values` is scratch space until it gets its own. */
    transpose(keys, values, head);
    read_head(values, at.own.values, at.frozen.values, head);

    for (int query_head = key_head * sharing; query_head < (key_head + 1) * sharing; query_head++)
        for (int64_t first = at.query_starts[row]; first < at.query_starts[row + 1]; first += TILE_ROWS) {
            int count = MIN(TILE_ROWS, at.query_starts[row + 1] - first);
            weigh(weights, tile, keys, &at, head, query_head, first, count);
            multiply_tile(tile, 0, weights, width, 1, values, head.count, size);
            write_tokens(output, first, count, query_head * size, tile, size, 1);
        }
}

void attend(const Attention *attention, const Matrix *output) {
#pragma omp parallel for collapse(2) schedule(guided)
    for (int64_t row = 0; row < attention->rows; row++)
        for (int64_t head = 0; head < attention->key_heads; head++)
            (has_few_queries(attention, row) ? attend_in_place : attend_one_head)(*attention, *output, row, head);
}

typedef struct {
    Matrix output; /* The caller gives this gradient, and gets the others. */
    Matrix queries, keys, values;
} Gradients;

static void back_through_one_head(const Attention at, const Gradients grad, int64_t row, int key_head) {
    Head head = head_of(&at, row, key_head);
    int size = head.size, width = head.width, sharing = at.heads / at.key_heads;
    int tiled = (head.own_count + TILE_ROWS - 1) / TILE_ROWS * TILE_ROWS;
    _Alignas(64) float keys[width * size], key_columns[size * width], value_columns[size * width];
    _Alignas(64) float grad_keys[tiled * size], grad_values[tiled * size], grad_tile[TILE_ROWS * size], grad_scores[TILE_ROWS * width];
    _Alignas(64) float queries[TILE_ROWS * size], weights[TILE_ROWS * width];
    read_head(keys, at.own.values, at.frozen.values, head); /* `keys` is scratch space until it gets its own. */
    transpose(value_columns, keys, head);
    read_head(keys, at.own.keys, at.frozen.keys, head);
    transpose(key_columns, keys, head);
    memset(grad_keys, 0, sizeof grad_keys), memset(grad_values, 0, sizeof grad_values);

    for (int query_head = key_head * sharing; query_head < (key_head + 1) * sharing; query_head++)
        for (int64_t first = at.query_starts[row]; first < at.query_starts[row + 1]; first += TILE_ROWS) {
            int count = MIN(TILE_ROWS, at.query_starts[row + 1] - first);
            weigh(weights, queries, key_columns, &at, head, query_head, first, count);
            read_tokens(grad_tile, TILE_ROWS, grad.output, first, count, query_head * size, size, 1);
            multiply_tile(grad_scores, 0, grad_tile, size, 1, value_columns, size, width);
            for (int i = 0; i < count; i++)
                back_through_softmax((Unaligned *)(grad_scores + i * width), (Unaligned *)(weights + i * width), head.count);
            for (int key = 0; key < tiled; key += TILE_ROWS) {
                multiply_tile(grad_values + key * size, 1, weights + key, 1, width, grad_tile, count, size);
                multiply_tile(grad_keys + key * size, 1, grad_scores + key, 1, width, queries, count, size);
            }
            multiply_tile(grad_tile, 0, grad_scores, width, 1, keys, head.count, size);
            write_tokens(grad.queries, first, count, query_head * size, grad_tile, size, at.scale);
        }
    write_tokens(grad.keys, head.first_own, head.own_count, head.column, grad_keys, size, 1);
    write_tokens(grad.values, head.first_own, head.own_count, head.column, grad_values, size, 1);
}

static void back_in_place(const Attention at, const Gradients grad, int64_t row, int key_head) {
    Head head = head_of(&at, row, key_head);
    int size = head.size, sharing = at.heads / at.key_heads;
    _Alignas(64) float query[size], grad_vector[size], weights[head.width], grad_scores[head.width];
    _Alignas(64) float grad_keys[head.own_count * size], grad_values[head.own_count * size];
    memset(grad_keys, 0, sizeof grad_keys), memset(grad_values, 0, sizeof grad_values);

    for (int query_head = key_head * sharing; query_head < (key_head + 1) * sharing; query_head++)
        for (int64_t token = at.query_starts[row]; token < at.query_starts[row + 1]; token++) {
            weigh_one(weights, query, &at, head, query_head, token);
            read_tokens(grad_vector, 1, grad.output, token, 1, query_head * size, size, 1);
            dot_each(grad_scores, grad_vector, at.own.values, at.frozen.values, head);
            back_through_softmax((Unaligned *)grad_scores, (Unaligned *)weights, head.count);
            for (int key = 0; key < head.own_count; key++)
                for (int d = 0; d < size; d++) {
                    grad_values[key * size + d] += weights[key] * grad_vector[d];
                    grad_keys[key * size + d] += grad_scores[key] * query[d];
                }
            sum_each(grad_vector, grad_scores, at.own.keys, at.frozen.keys, head);
            write_tokens(grad.queries, token, 1, query_head * size, grad_vector, size, at.scale);
        }
    write_tokens(grad.keys, head.first_own, head.own_count, head.column, grad_keys, size, 1);
    write_tokens(grad.values, head.first_own, head.own_count, head.column, grad_values, size, 1);
}

void back_through_attention(const Attention *attention, const Gradients *gradients) {
#pragma omp parallel for collapse(2) schedule(guided)
    for (int64_t row = 0; row < attention->rows; row++)
        for (int64_t head = 0; head < attention->key_heads; head++)
            (has_few_queries(attention, row) ? back_in_place : back_through_one_head)(*attention, *gradients, row, head);
}
