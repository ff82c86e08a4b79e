/* Packs 16 rows of a file's matrix into a tile: see kernels/matrix.h. */
#include "backend/cuda/cuda.h"

static size_t slab_bytes(const fr_type_info *type)
{
    if (type->type == FR_TYPE_FP8) return FR_TILE * FR_SLAB; /* without the scales */
    return type->unpack ? fr_slab_bytes(fr_coding_of(type->type))
                        : FR_TILE * fr_type_bytes(type, FR_SLAB);
}

size_t fr_cuda_panel_bytes(const fr_device *device, const fr_type_info *type, size_t inputs)
{
    (void)device;
    return type->unpack ? FR_DIV_UP(inputs, FR_SLAB) * slab_bytes(type)
                        : FR_TILE * FR_ROUND_UP(fr_type_bytes(type, inputs), FR_LANE_BYTES);
}

static void pack_floats(const uint8_t *rows, size_t row_bytes, uint8_t *tile)
{
    for (size_t at = 0; at < row_bytes; at += FR_LANE_BYTES) {
        for (size_t channel = 0; channel < FR_TILE; channel++, tile += FR_LANE_BYTES)
            memcpy(tile, rows + channel * row_bytes + at, FR_MIN(FR_LANE_BYTES, row_bytes - at));
    }
}

static void pack_fp8(const uint8_t *rows, size_t inputs, uint8_t *tile)
{
    const size_t groups = inputs / FR_WEIGHT_GROUP;
    uint8_t *scales = tile + FR_TILE * inputs;
    for (size_t group = 0; group < groups; group++, tile += FR_TILE * FR_WEIGHT_GROUP) {
        for (size_t channel = 0; channel < FR_TILE; channel++, scales += sizeof(float)) {
            const uint8_t *block = rows + (channel * groups + group) * FR_FP8_BLOCK_BYTES;
            memcpy(scales, block, sizeof(float));
            for (size_t at = 0; at < FR_WEIGHT_GROUP; at += FR_LANE_BYTES) {
                memcpy(tile + at * FR_TILE + channel * FR_LANE_BYTES, block + sizeof(float) + at,
                       FR_LANE_BYTES);
            }
        }
    }
}

typedef struct packer {
    const fr_type_info *type;
    fr_coding coding;
    int8_t index_of[256];            /* each value, unless the codes are the quants */
    fr_lane_codes lanes[2][FR_WARP]; /* for each slab of the stretch */
    uint8_t *stretch;
} packer;

static void list_indices(packer *p)
{
    static const int8_t SIGNS[] = {-1, 1}, AROUND_ZERO[] = {-1, 0, 1, 2};
    const fr_type type = p->type->type;
    const int8_t *values = type == FR_TYPE_MXFP4 || type == FR_TYPE_NVFP4 ? fr_mxfp4_values
                           : p->coding.low_bits == 4                      ? fr_iq4_values
                           : p->coding.low_bits == 1                      ? SIGNS
                                                                          : AROUND_ZERO;
    const int count = p->coding.kind == FR_TRITS ? 3 : 1 << p->coding.low_bits;
    for (int i = 0; i < count; i++) p->index_of[(uint8_t)values[i]] = (int8_t)i;
}

/* Adds a fragment's codes, one in each byte. */
static void add_to_plane(uint32_t *plane, size_t bits, size_t fragment, uint32_t codes)
{
    plane[fragment * bits / 8] |= (codes & ((1U << bits) - 1) * 0x01010101U) << fragment * bits % 8;
}

static void add_indices(uint32_t *plane, size_t bits, size_t fragment, uint32_t codes)
{
    const uint32_t pairs = codes | codes >> 4;
    const uint32_t nibbles = (pairs & 0xFF) | (pairs >> 8 & 0xFF00);
    plane[fragment / 2 * bits / 4] |= nibbles << (fragment % 2 * 16 + fragment / 2 * bits % 4);
}

/* The bytes are whole numbers below 243 until make_fractions. */
static void add_trits(uint32_t *words, size_t fragment, uint32_t codes)
{
    static const uint32_t PLACES[] = {81, 27, 9, 3, 1};
    if (fragment < 15) {
        words[fragment / 5] += codes * PLACES[fragment % 5];
    } else {
        words[3] = (codes | codes >> 6 | codes >> 12 | codes >> 18) & 255;
    }
}

static void make_fractions(fr_lane_codes *lane)
{
    uint8_t *bytes = (uint8_t *)lane->words;
    for (size_t i = 0; i < 3 * sizeof(uint32_t); i++) bytes[i] = FR_DIV_UP(bytes[i] * 256, 243);
}

/* `group` is within the slab, and `lanes` are the channel's four. */
static void add_codes(fr_coding coding, const int8_t *codes, size_t side, size_t group,
                      fr_lane_codes *lanes)
{
    for (size_t quad = 0; quad < FR_WEIGHT_GROUP / 4; quad++) {
        uint32_t *words = lanes[quad % 4].words;
        const size_t fragment = 4 * group + 2 * (quad / 4) + side;
        uint32_t four;
        memcpy(&four, codes + 4 * quad, sizeof four);
        if (coding.kind == FR_TRITS) add_trits(words, fragment, four);
        if (coding.kind == FR_INDICES) add_indices(words, coding.low_bits, fragment, four);
        if (coding.kind == FR_QUANTS) add_to_plane(words, coding.low_bits, fragment, four);
        if (coding.high_bits) {
            add_to_plane(words + 2 * coding.low_bits, coding.high_bits, fragment,
                         four >> coding.low_bits);
        }
    }
}

/* The scales go to the device as they are. They open a block, or end it. */
static bool ends_with_scales(const fr_type_info *type)
{
    return type->form == FR_MULTIPLIED || type->type == FR_TYPE_Q2_K ||
           type->type == FR_TYPE_TQ1_0 || type->type == FR_TYPE_TQ2_0;
}

/* `first` is the block's first input, within the stretch. */
static void add_block(packer *p, const uint8_t *block, size_t channel, size_t first)
{
    const fr_coding coding = p->coding;
    const fr_type_info *type = p->type;
    const size_t multiplier_bytes = coding.slabs * coding.multiplier_bytes;
    uint8_t *multipliers = p->stretch + fr_multipliers_at(coding) + channel * multiplier_bytes;
    uint8_t *header = p->stretch + fr_headers_at(coding) + channel * coding.header_bytes;
    if (coding.kind == FR_RUNS) {
        fr_cuda_pack_runs(type->type, block, channel, p->lanes, multipliers, header);
        return;
    }
    for (size_t index = 0; index < type->block_size / FR_WEIGHT_GROUP; index++) {
        const size_t group = first / FR_WEIGHT_GROUP + index;
        fr_weight_group weights;
        type->unpack(block, index, &weights);
        for (size_t i = 0; coding.kind != FR_QUANTS && i < FR_WEIGHT_GROUP; i++)
            weights.quants[i] = p->index_of[(uint8_t)weights.quants[i]];
        add_codes(coding, weights.quants, channel / 8, group % FR_SLAB_GROUPS,
                  &p->lanes[group / FR_SLAB_GROUPS][channel % 8 * 4]);
        if (coding.form == FR_MULTIPLIED) memcpy(multipliers + 2 * group, weights.multiplier, 2);
    }
    if (type->type == FR_TYPE_Q2_K) memcpy(multipliers, block, multiplier_bytes);
    const size_t size = coding.header_bytes * type->block_size / (coding.slabs * FR_SLAB);
    memcpy(header + first / type->block_size * size,
           block + (ends_with_scales(type) ? type->block_bytes - size : 0), size);
}

static void store_codes(fr_coding coding, fr_lane_codes *lanes, uint8_t *slab)
{
    for (size_t lane = 0; coding.kind == FR_TRITS && lane < FR_WARP; lane++)
        make_fractions(&lanes[lane]);
    for (size_t at = 0, piece; at < coding.lane_bytes; at += piece) {
        piece = fr_piece_bytes(coding.lane_bytes - at);
        for (size_t lane = 0; lane < FR_WARP; lane++, slab += piece)
            memcpy(slab, (const uint8_t *)lanes[lane].words + at, piece);
    }
}

static void pack_integers(const fr_type_info *type, const uint8_t *rows, size_t inputs,
                          uint8_t *tile)
{
    packer p = {type, fr_coding_of(type->type), .stretch = tile};
    if (p.coding.kind == FR_INDICES || p.coding.kind == FR_TRITS) list_indices(&p);
    const size_t stretch = p.coding.slabs * FR_SLAB;
    const size_t row_bytes = fr_type_bytes(type, inputs);
    for (size_t first = 0; first < inputs; first += stretch) {
        memset(p.lanes, 0, p.coding.slabs * sizeof p.lanes[0]);
        for (size_t at = first; at < FR_MIN(first + stretch, inputs); at += type->block_size) {
            const uint8_t *blocks = rows + fr_type_bytes(type, at);
            for (size_t channel = 0; channel < FR_TILE; channel++)
                add_block(&p, blocks + channel * row_bytes, channel, at - first);
        }
        for (size_t slab = 0; slab < p.coding.slabs; slab++)
            store_codes(p.coding, p.lanes[slab], p.stretch + slab * fr_code_bytes(p.coding));
        p.stretch += p.coding.slabs * slab_bytes(type);
    }
}

void fr_cuda_pack(const fr_device *device, const fr_type_info *type, const uint8_t *rows,
                  size_t inputs, uint8_t *tile)
{
    memset(tile, 0, fr_cuda_panel_bytes(device, type, inputs));
    if (type->unpack) {
        pack_integers(type, rows, inputs, tile);
    } else if (type->type == FR_TYPE_FP8) {
        pack_fp8(rows, inputs, tile);
    } else {
        pack_floats(rows, fr_type_bytes(type, inputs), tile);
    }
}

fr_device_matrix fr_cuda_matrix(const fr_matrix *matrix)
{
    const fr_cuda_device *device = (const fr_cuda_device *)matrix->device;
    return (fr_device_matrix){.data = matrix->data,
                              .codebook = device->codebooks[matrix->type->type],
                              .tile_bytes = fr_panel_bytes(matrix),
                              .slab_bytes = slab_bytes(matrix->type),
                              .type = matrix->type->type,
                              .inputs = matrix->inputs,
                              .outputs = matrix->outputs};
}
