#include "base/quota.h"

#include <stdint.h>

#include "base/alloc.h"
#include "base/system.h"

static _Thread_local fr_quota *current;

fr_quota *fr_quota_enter(fr_quota *quota)
{
    fr_quota *before = current;
    current = quota;
    return before;
}

fr_quota *fr_quota_current(void)
{
    return current;
}

static size_t open_to(const fr_quota *quota)
{
    return quota->running ? quota->pool->size : quota->pool->size / 8 * 7;
}

size_t fr_quota_most(const fr_quota *quota)
{
    return open_to(quota) / 3 * 2;
}

size_t fr_quota_cache_room(const fr_quota *quota, size_t usual)
{
    return quota ? FR_MIN(usual, quota->pool->size / FR_QUOTA_CACHE_SHARE) : usual;
}

void fr_quota_start(fr_quota *quota)
{
    if (!quota || quota->running) return;
    quota->held_at_start = (size_t)quota->held;
    quota->running = true;
}

bool fr_quota_take(fr_quota *quota, size_t bytes)
{
    if (quota->cancelled && !quota->running) return false;
    if (quota->deadline_ms > 0 && fr_thread_ms() > quota->deadline_ms) {
        quota->refusal = FR_REFUSED_AS_LATE;
        return false;
    }
    const size_t room = open_to(quota);
    const size_t held = quota->held + bytes;
    if (bytes > room || held > fr_quota_most(quota)) {
        quota->refusal = FR_REFUSED_FOR_GOOD;
        return false;
    }
    const size_t gained = held - FR_MIN(held, quota->held_at_start);
    size_t used = quota->pool->used;
    do {
        if (used + bytes + gained / 2 <= room) continue;
        quota->refusal = FR_REFUSED_FOR_NOW;
        return false;
    } while (!atomic_compare_exchange_weak(&quota->pool->used, &used, used + bytes));
    quota->held += bytes;
    return true;
}

void fr_quota_force(fr_quota *quota, size_t bytes)
{
    quota->pool->used += bytes;
    quota->held += bytes;
}

void fr_quota_give(fr_quota *quota, size_t bytes)
{
    size_t held = quota->held;
    while (!atomic_compare_exchange_weak(&quota->held, &held, held - FR_MIN(held, bytes))) {
    }
    quota->pool->used -= FR_MIN(held, bytes);
}

void fr_quota_close(fr_quota *quota)
{
    fr_quota_give(quota, SIZE_MAX);
}
