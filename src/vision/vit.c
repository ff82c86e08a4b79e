#include "vision/vit.h"

#include <assert.h>
#include <string.h>

void fr_vit_run_norm(const fr_vit_pass *pass, fr_vit_norm norm, const fr_rows *in, fr_rows *out)
{
    if (norm.bias) {
        fr_layer_norm(pass->backend, in, norm.weight, norm.bias, norm.epsilon, out);
    } else {
        fr_rms_norm(pass->backend, in, norm.weight, norm.epsilon, out);
    }
}

void fr_vit_run_linear(const fr_vit_pass *pass, fr_vit_linear linear, const fr_rows *in,
                       fr_rows *out, bool add)
{
    const float *bounds = linear.bounds;
    assert(!bounds || !add);
    if (bounds) fr_clip(pass->backend, in, bounds[0], bounds[1], pass->clipped);
    fr_project(pass->backend, bounds ? pass->clipped : in,
               &(fr_projection){linear.matrix, out, linear.bias, .add = add}, 1);
    if (bounds) fr_clip(pass->backend, out, bounds[2], bounds[3], out);
}

static bool is_bare(fr_vit_linear linear)
{
    return !linear.bias && !linear.bounds;
}

void fr_vit_run_mlp(const fr_vit_pass *pass, const fr_vit_mlp *mlp, const fr_rows *in, fr_rows *out,
                    bool add)
{
    if (!mlp->gate.matrix) {
        assert(!mlp->up.bounds && !mlp->down.bounds);
        const fr_projection up = {mlp->up.matrix, pass->hidden, .bias = mlp->up.bias};
        const fr_projection down = {mlp->down.matrix, out, mlp->down.bias, .add = add};
        fr_project_through(pass->backend, in, &up, mlp->nonlinearity, &down);
        return;
    }
    if (is_bare(mlp->gate) && is_bare(mlp->up)) {
        fr_project_gated(pass->backend, in, mlp->gate.matrix, mlp->up.matrix, mlp->gating,
                         pass->gates);
    } else {
        fr_vit_run_linear(pass, mlp->gate, in, pass->gates, false);
        fr_vit_run_linear(pass, mlp->up, in, pass->hidden, false);
        fr_activate(pass->backend, mlp->gating, pass->gates, pass->hidden, 0);
    }
    fr_vit_run_linear(pass, mlp->down, pass->gates, out, add);
}

void fr_vit_join_patches(const fr_vit_pass *pass, fr_rows *rows)
{
    fr_rows_fill(pass->backend, rows, pass->tokens, fr_token_patches(pass->vit) * pass->vit->width);
}

float *fr_vit_pool_patches(const fr_vit_pass *pass, const fr_rows *in, fr_rows *out)
{
    const size_t width = pass->vit->width, count = fr_token_patches(pass->vit);
    const float *patch = fr_rows_read(pass->backend, in);
    float *means = fr_rows_fill(pass->backend, out, pass->tokens, width);
    for (float *mean = means; mean < means + pass->tokens * width; mean += width) {
        memset(mean, 0, width * sizeof *mean);
        for (size_t p = 0; p < count; p++, patch += width) fr_add_floats(mean, patch, width);
        for (size_t i = 0; i < width; i++) mean[i] /= (float)count;
    }
    return means;
}
