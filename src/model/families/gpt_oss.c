/* gpt-oss: sinks, a window in every other layer, and clamped experts. */
#include "model/families/families.h"

void fr_describe_gpt_oss(fr_config *s, fr_shape *shape)
{
    shape->sinks = true;
    shape->rope.fractional_ramp = fr_is_gguf(s); /* it was trained so; older files do not say */
    fr_shape_read_windows(s, shape, 2);
    fr_shape_read_mixture(s, shape,
                          (fr_mixture_rules){.renormalise = true, .activation = FR_CLAMPED}, false);
}
