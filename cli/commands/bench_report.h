/* bench_report.h - `bench --report`: a machine's facts, self-tests and speed, for a bug report. */
#pragma once

#include "cli/commands/commands.h"

/* A failed self-test is printed like the others, sets the exit status, and leaves out the timings.
 */
fr_status report_on_machine(bool timed, bool as_json, int *exit_status, fr_error *error);
