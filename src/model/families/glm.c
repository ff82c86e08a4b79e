/* GLM-4.5 to 4.7. The Flash model is a DeepSeek. */
#include "model/families/families.h"

void fr_describe_glm4_moe(fr_config *s, fr_shape *shape)
{
    const bool has_norms = fr_find_tensor(s, fr_place_at(FR_ROLE_QUERY_NORM, 0));
    shape->qk_norms = fr_config_flag(s, (fr_config_key){NULL, "use_qk_norm"}, has_norms);
    fr_shape_read_partial_rope(s, shape);
    fr_shape_read_mixture(s, shape,
                          (fr_mixture_rules){.sigmoid = true, .renormalise = !fr_is_gguf(s)}, true);
}
