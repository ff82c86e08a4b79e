/* device.h - the table that each kind of device fills, and the structs that they all work on.
 *
 * The files beside this one choose an operation's side, bring its rows there and set the shape of
 * its result, so a device only computes. It must give the bits that cpu/portable.c defines. */
#pragma once

#include <assert.h>

#include "backend/adapter.h"
#include "backend/arithmetic.h"
#include "backend/streaming.h"
#include "base/alloc.h"

/* ---- Devices ---- */

/* An open one, which each kind extends. It never changes, so any thread may use it. */
typedef struct fr_device {
    const struct fr_device_ops *ops;
    size_t panel; /* output channels that it packs together; with 1, a panel is a row of the file */
    char name[128];
} fr_device;

typedef enum fr_memory_kind {
    FR_DENSE,  /* the device's own */
    FR_SPARSE, /* the host's, of which little may be touched */
    FR_PINNED, /* the host's, which a GPU's kernels reach at the same address */
} fr_memory_kind;

/* What becomes of a router's choices. */
typedef enum fr_routing {
    FR_ROUTES_UNSEEN,  /* they are run, and the host never reads them */
    FR_ROUTES_SEEN,    /* they are read and run */
    FR_ROUTES_GUESSED, /* they are only read, and leave the others in place */
} fr_routing;

/* The most that any of a model's mixtures has. */
typedef struct fr_mixture_extremes {
    size_t experts;
    size_t chosen;
    size_t width;
    size_t hidden; /* of a routed expert */
    size_t shared_hidden;
} fr_mixture_extremes;

/* Operations that take the arguments of their namesakes in backend.h. `attend` and `recur` count
 * the device's own layers, and `keep_path` has only the KV pages of a tree to see to. A GPU may
 * leave those of the first list NULL, and the host then runs them. */
/* clang-format off */
#define FR_ROW_OPERATIONS(X) \
    X(rms_norm) X(add_and_scale) X(soft_cap) X(activate) X(place_rows) X(keep_outputs) \
    X(rope_angles) X(square_relu)
#define FR_MODEL_OPERATIONS(X) \
    X(embed) X(project) X(project_gated) X(project_heads) X(attend) X(keep_path) X(copy_page) \
    X(recur) X(copy_state)
#define FR_HOST_OPERATIONS(X) X(layer_norm) X(clip) X(project_through)
/* The first two lists, and the rest that every device has. */
#define FR_OPERATIONS(X) \
    FR_ROW_OPERATIONS(X) FR_MODEL_OPERATIONS(X) \
    X(keep_state) X(choose_experts) X(run_experts) X(mixture_row_bytes) X(page_bytes) \
    X(draft_bytes) X(locate_page) X(locate_state) X(scrub_page) X(start) X(stop)
/* clang-format on */

typedef struct fr_device_ops {
    const char *name; /* as the setting `device` spells it */

    /* `variant` may be NULL. A device that is given must be closed, even with a failure. */
    fr_status (*open)(const char *variant, fr_device **device, fr_error *error);
    void (*close)(fr_device *device);

    /* Memory comes zeroed, unless it is pinned. `copy` is within the device, and waits. */
    fr_status (*allocate)(const fr_device *device, fr_memory_kind kind, size_t bytes, void **memory,
                          fr_error *error);
    void (*release)(const fr_device *device, fr_memory_kind kind, void *memory, size_t bytes);
    fr_status (*copy)(const fr_device *device, void *to, const void *from, size_t bytes,
                      fr_error *error);

    /* The layout of weights. `pack` takes a panel's rows as the file has them. */
    size_t (*panel_bytes)(const fr_device *device, const fr_type_info *type, size_t inputs);
    void (*pack)(const fr_device *device, const fr_type_info *type, const uint8_t *rows,
                 size_t inputs, uint8_t *panel);

    /* The size of its layout of KV, as fr_kv_page_bytes and fr_kv_draft_bytes, for its own layers.
     */
    uint64_t (*page_bytes)(const fr_kv_shape *shape, bool windowed);
    uint64_t (*draft_bytes)(const fr_kv_shape *shape, size_t outputs);

    /* Addresses in its own memory. `scrub_page` takes a copy of its share, as fr_kv_scrub. */
    uint8_t *(*locate_page)(const fr_backend *backend, bool windowed, uint32_t page);
    uint8_t *(*locate_state)(const fr_backend *backend, uint32_t slot);
    void (*scrub_page)(const fr_backend *backend, bool windowed, size_t first, uint8_t *page);

    /* Sets up its `state` in a back end, for the layers in `options`. Failures stick there. */
    void (*start)(fr_backend *backend, const fr_backend_options *options);
    void (*stop)(fr_backend *backend);

#define FR_MEMBER(name) __typeof__(fr_##name) *(name);
    FR_ROW_OPERATIONS(FR_MEMBER)
    FR_MODEL_OPERATIONS(FR_MEMBER)
    FR_HOST_OPERATIONS(FR_MEMBER)
    FR_MEMBER(backend_read_rate)
    FR_MEMBER(backend_integer_rate) /* may be NULL */
#undef FR_MEMBER
    __typeof__(fr_keep_path) *keep_state;

    /* From the router's logits. The result, [row][chosen], is there after fr_backend_wait. */
    const int32_t *(*choose_experts)(fr_backend *backend, const fr_mixture *mixture,
                                     fr_routing purpose);
    /* Runs and sums those choices. If they stream, `supply` has had the request for them. */
    void (*run_experts)(fr_backend *backend, const fr_mixture *mixture, const fr_mixing *rows,
                        const fr_expert_supply *supply);
    size_t (*mixture_row_bytes)(const fr_weights *weights);

    /* Only for the host, which samples. With NULL, those of its best variant. */
    const fr_logit_kernels *(*logit_kernels)(const fr_device *device);

    /* The rest is for a GPU, which has memory of its own and runs behind the host. */
    uint64_t (*free_bytes)(const fr_device *device);
    /* For weights. It waits. */
    fr_status (*upload)(const fr_device *device, void *to, const void *from, size_t bytes,
                        fr_error *error);
    __typeof__(fr_uploader_create) *uploader_create;
    /* In the order of the operations. After `send` the host's bytes may change at once. */
    void (*send)(fr_backend *backend, void *to, const void *from, size_t bytes);
    void (*receive)(fr_backend *backend, void *to, const void *from, size_t bytes);
    /* Operations may be only listed until one of these. The second also waits for them. */
    void (*submit)(fr_backend *backend);
    bool (*wait)(fr_backend *backend);
    /* Fills in all of the back end's `top` but `least`, and waits. False if it cannot. */
    bool (*top_logits)(fr_backend *backend, const fr_rows *logits);
} fr_device_ops;

/* For declaring a device's function for a member. */
#define FR_OP_TYPE(name) __typeof__(*((fr_device_ops *)0)->name)

/* devices.c lists them. */
extern const fr_device_ops *const fr_host_ops;
fr_status fr_device_find(const char *name, const fr_device_ops **ops, fr_error *error);

/* Runs a small layer on the weights' GPU and on the host, and fails unless every bit agrees. */
fr_status fr_device_check(const fr_weights *weights, fr_error *error);

/* ---- Weights ---- */

struct fr_matrix {
    fr_view source;
    const fr_type_info *type;
    size_t inputs;
    size_t outputs;
    bool table;  /* only looked up, so packing it would not help */
    bool mapped; /* in the file's layout, and packed a panel at a time when used */
    fr_side side;
    const fr_device *device; /* of that side, where `data` lies in its layout */
    const uint8_t *data;
    struct fr_matrix *next;
    fr_priority priority;
};

struct fr_vector {
    const fr_tensor *source;
    fr_adjust_fn adjust;
    size_t count;
    fr_side side;
    float *data;
    const float *gpu_data; /* a copy, which every vector has if there is a GPU */
    struct fr_vector *next;
    fr_priority priority;
};

typedef enum fr_residence { FR_RESIDENT, FR_MAPPED, FR_STREAMED } fr_residence;

struct fr_experts {
    size_t count;
    bool routed; /* not a shared one */
    fr_residence residence;
    fr_matrix parts[FR_EXPERT_PARTS]; /* their shapes and types, without data */
    fr_view *views[FR_EXPERT_PARTS];
    fr_expert_bias biases[FR_EXPERT_PARTS];
    size_t offsets[FR_EXPERT_PARTS]; /* in a packed expert */
    size_t packed_size;
    bool interleaved;    /* gate and up share their stretch of the file, or gate is empty */
    const uint8_t *data; /* one after another: resident, or on the host for a GPU's cache */
    bool pinned;         /* there; no kernel may read it otherwise */
    struct fr_experts *next;
};

/* Sets `offsets` and `packed_size`, once the parts have their device. */
void fr_experts_lay_out(fr_experts *experts);

struct fr_weights {
    fr_device *devices[FR_SIDES]; /* the second may be NULL */
    bool borrows_devices;
    fr_matrix *matrices;
    fr_matrix **matrices_end;
    fr_vector *vectors;
    fr_experts *experts;
    fr_mixture *mixtures;
    fr_streaming streaming;
    size_t widest_input;
    size_t widest_loaded; /* the same, counting tables */
    /* On a GPU the vectors; then every packed matrix, in the order of use; then the experts. */
    void *memory[FR_SIDES];
    size_t memory_size[FR_SIDES];
    fr_arena arena;
};

/* The side that has the last layer, and any cache of experts. */
static inline fr_side fr_chief_side(const fr_weights *weights)
{
    return weights->devices[FR_GPU] ? FR_GPU : FR_HOST;
}

static inline size_t fr_row_bytes(const fr_matrix *matrix)
{
    return fr_type_bytes(matrix->type, matrix->inputs);
}

static inline size_t fr_panel_count(const fr_matrix *matrix)
{
    return FR_DIV_UP(matrix->outputs, matrix->device->panel);
}

static inline size_t fr_panel_bytes(const fr_matrix *matrix)
{
    return matrix->device->ops->panel_bytes(matrix->device, matrix->type, matrix->inputs);
}

static inline size_t fr_packed_size(const fr_matrix *matrix)
{
    return FR_ROUND_UP(fr_panel_count(matrix) * fr_panel_bytes(matrix), FR_CACHE_LINE);
}

/* Packs the rows from output `first` on into their panel of the matrix at `packed`. */
static inline void fr_pack_panel(const fr_matrix *matrix, const uint8_t *rows, size_t first,
                                 uint8_t *packed)
{
    const fr_device *device = matrix->device;
    device->ops->pack(device, matrix->type, rows, matrix->inputs,
                      packed + first / device->panel * fr_panel_bytes(matrix));
}

static inline bool fr_can_map(const fr_matrix *matrix)
{
    return fr_view_is_plain(&matrix->source) && matrix->type == fr_view_type(&matrix->source);
}

/* ---- Back ends ---- */

struct fr_rows {
    float *data; /* on the host */
    float *gpu_data;
    size_t count;
    size_t width;
    size_t capacity;        /* in floats */
    bool current[FR_SIDES]; /* which sides have the latest values */
    uint64_t version;       /* new at every write, and unique in the back end */
};

static inline float *fr_row(const fr_rows *rows, size_t index)
{
    return rows->data + index * rows->width;
}

/* What a mixture needs on any device. */
typedef struct fr_router {
    fr_mixture_extremes most;
    fr_rows *normed; /* for routers with a norm of their own */
    fr_rows *logits;
    fr_rows *shared_logit;
    int32_t *distinct; /* experts, in order of appearance */
    bool *listed;      /* by expert, and false between uses */
    fr_rows *host_in;  /* these two are NULL unless the host takes a share of a GPU's experts */
    fr_rows *host_out;
} fr_router;

struct fr_backend {
    const fr_weights *weights;
    fr_backend_options options;
    const fr_device_ops *ops[FR_SIDES]; /* NULL for a side that has not been started */
    void *state[FR_SIDES];              /* each device's own */
    fr_side home;                       /* of the first layer */
    fr_error failure;

    fr_arena arena;
    struct fr_allocation *allocations;
    uint8_t *block; /* the last of those that small buffers on the host share */
    size_t block_used;
    uint64_t writes;

    const fr_batch *adapted; /* the pass's batch, if any of its rows has an adapter */
    struct fr_lora_term *terms;
    fr_recurrent_inputs recurrent_rows;
    fr_router router;

    fr_logits *logits;     /* these two have one for each output */
    fr_top_logits *top;    /* pinned; with no tokens if its row is whole */
    const fr_rows *sparse; /* the rows whose copy on the host has only those, or NULL */
    size_t sparse_width;
};

/* All of these last as long as the back end, and NULL is a failure that has stuck. The second is
 * for small zeroed arrays on the host, and the third for rows that never leave it. */
void *fr_backend_reserve(fr_backend *backend, fr_side side, fr_memory_kind kind, size_t count,
                         size_t size);
void *fr_backend_alloc(fr_backend *backend, size_t count, size_t size);
fr_rows *fr_host_rows_create(fr_backend *backend, size_t capacity, size_t width);

/* An operation on `side` is about to read rows, which may be NULL, or to replace them. */
void fr_will_read(fr_backend *backend, fr_side side, const fr_rows *rows);
void fr_will_write(fr_backend *backend, fr_side side, fr_rows *rows, size_t count, size_t width);

/* ---- Mixtures ---- */

fr_mixture_extremes fr_measure_mixtures(const fr_weights *weights);
void fr_router_start(fr_backend *backend);

/* For a GPU: takes the rows of `in` that have `expert` among their `choices` through it on the
 * host, from the mapped file. The results are in the same order, and not weighted. */
const fr_rows *fr_run_expert_on_host(fr_backend *backend, const fr_mixture *mixture,
                                     const fr_rows *in, const int32_t *choices, int32_t expert);

/* ---- Adapters ---- */

typedef struct fr_packed_change {
    const fr_matrix *matrix;
    fr_matrix down; /* on the same side as it */
    fr_matrix up;
    float scale;
} fr_packed_change;

/* One adapter's change to one matrix, for a run of rows. */
typedef struct fr_lora_term {
    const fr_packed_change *change;
    float scale;
    size_t first_row;
    size_t rows;
    size_t reduced; /* the floats, [rows][rank], that the product's earlier terms make of `down` */
} fr_lora_term;

typedef struct fr_lora_terms {
    fr_lora_term *first;
    fr_lora_term *end;
} fr_lora_terms;

/* Lists a matrix's terms after `earlier`, those of the product's previous matrix or {0}. */
fr_lora_terms fr_list_terms(const fr_backend *backend, const fr_matrix *matrix, size_t rows,
                            fr_lora_terms earlier);

/* ---- Recurrent state, which all devices lay out alike ---- */

/* Offsets and sizes in floats, for one layer. */
typedef struct fr_state_layout {
    size_t channels;
    size_t first_query; /* these three are among the channels */
    size_t first_key;
    size_t first_value;
    size_t strips; /* in a head */
    size_t strip;  /* [key_size][FR_STRIP] */
    /* A slot has the strips of each head, then the convolution's last inputs, oldest first. */
    size_t history;
    size_t slot;
    /* A guess's record has its inputs, then what an update needs. */
    size_t keys;
    size_t changes;
    size_t decays;
    size_t record;
} fr_state_layout;

fr_state_layout fr_state_layout_for(const fr_recurrent_shape *shape);
