/* LoRA adapters by number: a request's own scales, and the ones that its key's others get. */
#include "base/alloc.h"
#include "server/api/request.h"

/* Call it under the snapshot's lock. */
static fr_lora_use current(served_model *m, size_t key, size_t id)
{
    const tenant *own = tenant_of(m, key);
    fr_lora_use use = m->info->loras[id];
    if (id < own->lora_count) use.scale = own->lora_scales[id];
    return use;
}

/* The adapters with the scales that hold now, in the job's memory. */
static fr_status copy_current(job *j, fr_lora_use **uses, fr_error *error)
{
    served_model *m = j->served;
    *uses = fr_arena_alloc(&j->arena, m->info->lora_count, sizeof **uses);
    if (!*uses) return fr_fail_memory(error);
    pthread_mutex_lock(&m->snapshot.lock);
    for (size_t i = 0; i < m->info->lora_count; i++) (*uses)[i] = current(m, j->exchange->key, i);
    pthread_mutex_unlock(&m->snapshot.lock);
    return FR_OK;
}

/* An adapter that the list leaves out gets 0. */
static fr_status read_scales(const fr_json *list, fr_lora_use *uses, size_t count, fr_error *error)
{
    for (size_t i = 0; i < count; i++) uses[i].scale = 0;
    EACH_ITEM (item, list) {
        int64_t id = 0;
        if (!fr_json_integer(fr_json_get(item, "id"), &id) || !fr_json_get(item, "scale"))
            return fr_fail(error, FR_ERR_MALFORMED, "each lora needs a whole id and a scale");
        if (id < 0 || (uint64_t)id >= count) {
            return fr_fail(error, FR_ERR_ARGUMENT, "no lora has the id %lld: %zu are loaded",
                           (long long)id, count);
        }
        FR_TRY(get_float(item, "scale", &uses[id].scale, error));
    }
    return FR_OK;
}

fr_status read_loras(job *j, fr_error *error)
{
    const fr_json *list = NULL;
    fr_lora_use *uses = NULL;
    FR_TRY(get_field(j->body, "lora", FR_JSON_ARRAY, &list, error));
    FR_TRY(copy_current(j, &uses, error));
    j->options.loras = uses;
    j->options.lora_count = j->served->info->lora_count;
    return list ? read_scales(list, uses, j->served->info->lora_count, error) : FR_OK;
}

int serve_loras(query *q)
{
    served_model *m = q->served;
    pthread_mutex_lock(&m->snapshot.lock);
    FR_IN_ARRAY (&q->out, NULL) {
        for (size_t i = 0; i < m->info->lora_count; i++)
            FR_PUT_ITEM(&q->out,
                        FR_OBJECT(FR_FIELD("id", i), FR_FIELD("path", m->info->lora_paths[i]),
                                  FR_FIELD("scale", current(m, q->exchange->key, i).scale)));
    }
    pthread_mutex_unlock(&m->snapshot.lock);
    return STATUS_OK;
}

fr_status serve_lora_scales(job *j, fr_error *error)
{
    const size_t count = j->served->info->lora_count;
    fr_lora_use *uses = NULL;
    FR_TRY(copy_current(j, &uses, error));
    FR_TRY(read_scales(j->body, uses, count, error));
    float *kept = fr_alloc(count, sizeof *kept);
    if (!kept) return fr_fail_memory(error);
    for (size_t i = 0; i < count; i++) kept[i] = uses[i].scale;
    pthread_mutex_lock(&j->served->snapshot.lock);
    tenant *own = tenant_of(j->served, j->exchange->key);
    fr_free(own->lora_scales);
    own->lora_scales = kept;
    own->lora_count = count;
    pthread_mutex_unlock(&j->served->snapshot.lock);
    FR_PUT_ITEM(&j->out, FR_OBJECT(FR_FIELD("success", FR_BOOL(true))));
    return FR_OK;
}
