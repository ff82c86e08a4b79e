/* What a warp's lanes do together. */
#include "standin.h"

typedef struct exchange {
    uint64_t value;
    unsigned source;
    uint64_t result;
} exchange;

static void shuffle(void *const operands[STANDIN_WARP])
{
    for (unsigned lane = 0; lane < STANDIN_WARP; lane++) {
        exchange *own = operands[lane];
        own->result = ((const exchange *)operands[own->source % STANDIN_WARP])->value;
    }
}

uint64_t standin_shuffle(uint64_t value, unsigned source, int line)
{
    exchange own = {value, source, 0};
    standin_meet(shuffle, &own, line);
    return own.result;
}

static void order_memory(void *const operands[STANDIN_WARP])
{
    (void)operands;
    standin_note_warp_barrier(standin_here->index / STANDIN_WARP);
}

void standin_sync_warp(int line)
{
    standin_meet(order_memory, NULL, line);
}

static void spread(uint32_t word, int16_t *four)
{
    for (unsigned i = 0; i < 4; i++) four[i] = (int8_t)(word >> 8 * i);
}

/* The fragments of mma.m16n8k16 and m16n8k32, as the PTX manual and CUTLASS have them.
 * Lane 4g + t holds inputs 4t to 4t + 3 of each 16: for rows g and g + 8 of A, and column g of B.
 * Its sums are columns 2t and 2t + 1 of row g, and then of row g + 8. */
static void multiply(void *const operands[STANDIN_WARP])
{
    int16_t a[16][32] = {{0}};
    int16_t b[8][32] = {{0}};
    for (unsigned lane = 0; lane < STANDIN_WARP; lane++) {
        const standin_mma *own = operands[lane];
        for (unsigned step = 0; step < own->steps; step++) {
            const unsigned k = 16 * step + lane % 4 * 4;
            spread(own->a[2 * step], &a[lane / 4][k]);
            spread(own->a[2 * step + 1], &a[lane / 4 + 8][k]);
            spread(own->b[step], &b[lane / 4][k]);
        }
    }
    for (unsigned lane = 0; lane < STANDIN_WARP; lane++) {
        const standin_mma *own = operands[lane];
        for (unsigned i = 0; i < 4; i++) {
            const int16_t *row = a[lane / 4 + i / 2 * 8];
            const int16_t *column = b[lane % 4 * 2 + i % 2];
            int dot = 0;
            for (size_t k = 0; k < 32; k++) dot += row[k] * column[k];
            own->sums[i] += dot;
        }
    }
}

void standin_multiply(standin_mma *operands, int line)
{
    standin_meet(multiply, operands, line);
}
