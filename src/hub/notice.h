/* notice.h - how the reports of progress start that fr_progress_is_notice knows. */
#pragma once

#define FR_HUB_WAITING "waiting for " /* a lock, or as the hub asks */
#define FR_DRAFTER_NOTICE "drafter: " /* which nobody has asked for by name */
#define FR_TOWER_NOTICE "vision tower: "
