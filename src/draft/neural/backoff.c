#include "draft/neural/backoff.h"

#include "base/alloc.h"

enum { FIRST_PAUSE = 16, LONGEST_PAUSE = 512 };

/* A drafter may run this many tokens' time into debt, so that a few misses do not stop it, and its
 * savings count up to as much. Debts do not fade, so a small but steady loss does stop it. */
static const double CREDIT = 6;
static const double CREDIT_AFTER_PAUSE = 1.5;
static const double PROFIT_KEPT = 0.995; /* by each token */

/* At first we expect it to save this share of the time, as if seen over so many tokens. */
static const double FIRST_SAVING = 0.2;
static const double FIRST_TOKENS = 16;

static const double ALLOWANCE = 0.005; /* of a token's time, for each pass */

bool fr_backoff_may_run(fr_backoff *backoff, double token_ms)
{
    backoff->allowance_ms += ALLOWANCE * token_ms;
    backoff->balance_ms = FR_MIN(backoff->balance_ms, CREDIT * token_ms);
    if (backoff->balance_ms > CREDIT * token_ms / 2) backoff->last_pause = 0;
    if (token_ms > 0 && backoff->balance_ms < -CREDIT * token_ms) {
        backoff->last_pause = FR_MIN(LONGEST_PAUSE, FR_MAX(FIRST_PAUSE, 2 * backoff->last_pause));
        backoff->pause = backoff->last_pause;
        backoff->balance_ms = (CREDIT_AFTER_PAUSE - CREDIT) * token_ms;
    }
    if (backoff->pause == 0) return true;
    backoff->pause--;
    return false;
}

void fr_backoff_charge(fr_backoff *backoff, double ms)
{
    backoff->balance_ms -= ms;
    backoff->profit_ms -= ms;
}

void fr_backoff_settle(fr_backoff *backoff, size_t tokens, double saved_ms)
{
    for (size_t i = 0; i < tokens; i++) {
        backoff->profit_ms *= PROFIT_KEPT;
        backoff->tokens = backoff->tokens * PROFIT_KEPT + 1;
    }
    backoff->balance_ms += saved_ms;
    backoff->profit_ms += saved_ms;
}

bool fr_backoff_may_catch_up(fr_backoff *backoff, double next_ms, double whole_ms,
                             size_t tokens_left, double token_ms)
{
    const double left = (double)tokens_left;
    const double saving_ms = (backoff->profit_ms + FIRST_SAVING * FIRST_TOKENS * token_ms) /
                             (backoff->tokens + FIRST_TOKENS);
    if (whole_ms < saving_ms * left) return true;
    /* It seems not to pay, but that may have changed, unless even a good drafter would lose. */
    if (whole_ms > backoff->allowance_ms || whole_ms >= FIRST_SAVING * token_ms * left)
        return false;
    backoff->allowance_ms -= next_ms;
    return true;
}
