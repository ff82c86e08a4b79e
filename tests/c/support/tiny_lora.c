#include "support/tiny_lora.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "format/gguf_writer.h"
#include "model/model.h"
#include "support/testing.h"

static bool is_changed(const fr_model *model, size_t index)
{
    const fr_tensor *tensor = &model->checkpoint->tensors[index];
    if (model->bindings[index].spare) return false;
    static const char *const ENDS[] = {"attn_q.weight",   "attn_v.weight",   "attn_qkv.weight",
                                       "output.weight",   "ssm_beta.weight", "ssm_out.weight",
                                       "ffn_gate.weight", "ffn_up.weight",   "ffn_down.weight"};
    for (size_t i = 0; i < FR_COUNT_OF(ENDS); i++) {
        if (strstr(tensor->name, ENDS[i])) return true;
    }
    return false;
}

fr_lora *tiny_lora_open(const fr_model *model, size_t rank, uint32_t type)
{
    const fr_type_info *info = fr_type_by_number(type);
    const char *path = scratch_path("lora.gguf");
    fr_error error;
    fr_gguf_writer *writer = NULL;
    assert_ok(fr_gguf_writer_create(path, &writer, &error));
    fr_gguf_set_string(writer, "general.architecture", model->family->architecture);
    fr_gguf_set_string(writer, "adapter.type", "lora");
    size_t weights = 0;
    for (size_t i = 0; i < model->checkpoint->tensor_count; i++) {
        const fr_tensor *tensor = &model->checkpoint->tensors[i];
        if (!is_changed(model, i)) continue;
        const uint64_t sides[] = {tensor->shape[0], rank, tensor->shape[1]};
        for (size_t factor = 0; factor < 2; factor++) {
            char name[128];
            snprintf(name, sizeof name, "%s.lora_%c", tensor->name, "ab"[factor]);
            fr_gguf_declare(writer, name, info, 2, sides + factor);
            weights += sides[factor] * sides[factor + 1];
        }
    }
    uint64_t seed = rank;
    for (size_t i = 0; i < weights; i++) {
        const float weight = random_signed(&seed) / 16;
        uint8_t stored[sizeof weight];
        info->encode(&weight, 1, stored);
        assert_ok(fr_gguf_write(writer, stored, info->block_bytes, &error));
    }
    assert_ok(fr_gguf_writer_commit(writer, &error));
    fr_gguf_writer_close(writer);
    fr_lora *lora = NULL;
    assert_ok(fr_lora_open(model, path, &lora, &error));
    return lora;
}
