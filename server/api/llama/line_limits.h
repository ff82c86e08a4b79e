/* line_limits.h - llama-server's `n_indent` and `t_max_predict_ms`, which end an answer at the
 * start of a line. */
#pragma once

#include "server/job.h"

fr_status read_line_limits(job *j, fr_error *error);

/* For the engine thread, when the choice has a new result. If the new text passes a limit, the
 * request is cancelled and the result is cut back, however many tokens the step has yielded. */
void apply_line_limits(const job *j, choice *c);
