#include "grammar/source.h"
fr_status fr_lark_parse(fr_source *source, fr_symbol *root)
{
    (void)root;
    return fr_fail(source->error, FR_ERR_UNSUPPORTED, "Lark is not built in");
}
