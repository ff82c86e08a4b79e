/* Llama, and the many models that share its architecture: SmolLM2, Mistral, TinyLlama. */
#include "model/model.h"

static void bind(fr_model *model, fr_binder *binder)
{
    const fr_shape *shape = &model->shape;
    model->embedding = fr_bind_matrix(binder, (fr_place){.role = FR_ROLE_EMBEDDING}, shape->width,
                                      shape->vocabulary);
    for (size_t i = 0; i < shape->layers; i++) {
        model->layers[i].attention = fr_bind_attention(binder, i);
        model->layers[i].ffn = fr_bind_ffn(binder, i);
    }
    model->head = fr_bind_head(binder, model->embedding);
}

static void forward(const fr_model *model, const fr_pass *pass)
{
    fr_embed(pass->backend, pass->batch, model->embedding, pass->residual);
    fr_rope_angles(pass->backend, pass->batch, pass->rope, pass->angles);
    for (size_t i = 0; i < model->shape.layers; i++) {
        fr_run_attention(pass, &model->layers[i].attention);
        fr_run_ffn(pass, &model->layers[i].ffn);
    }
    fr_run_head(pass, &model->head);
}

const fr_family fr_family_llama = {
    .architecture = "llama",
    .model_types = {"llama", "mistral"},
    .gguf_pairs_adjacent = true,
    .bind = bind,
    .forward = forward,
};
