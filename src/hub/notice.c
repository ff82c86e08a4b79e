#include "hub/notice.h"

#include "base/text.h"
#include "forerun_tools.h"

bool fr_progress_is_notice(const char *what)
{
    return fr_text_starts_with(what, FR_HUB_WAITING) ||
           fr_text_starts_with(what, FR_DRAFTER_NOTICE) ||
           fr_text_starts_with(what, FR_TOWER_NOTICE);
}
