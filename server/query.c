/* Requests without a body. The HTTP thread answers them, unless they may have to read the disk. */
#include "server/job.h"

void send_answer(query *q, int status)
{
    server *s = q->server;
    exchange *e = q->exchange;
    const route *r = e->route;
    if (status != STATUS_OK && status != STATUS_NO_CONTENT) {
        log_line(s, "%s: %d %s", e->name, status, q->why.message);
        fr_buffer_free(&q->out.text);
        write_failure(&q->out.text, r ? r->dialect : LLAMA,
                      &(failure){status, .message = q->why.message});
    }
    if (status == STATUS_OK && !q->content_type) q->content_type = r->content_type;
    const char *type = status == STATUS_OK && q->content_type ? q->content_type : JSON_TYPE;
    release_model(e);
    exchange_post(e, (reply_piece){status, type, .last = true, .bytes = q->out.text});
    transport_flush(s->transport);
}

int run_query(query *q)
{
    const int status = q->exchange->route->answer(q);
    return q->out.text.failed ? REFUSE(&q->why, STATUS_FAILED, "out of memory") : status;
}

bool needs_a_worker(const exchange *e)
{
    const route *r = e->route;
    return r->prepare || (e->server->registry && (r->reads_disk || takes_a_model(e)));
}

bool takes_a_model(const exchange *e)
{
    const route *r = e->route;
    return r->may_name_a_model ? exchange_parameter(e, "model", NULL) : !r->needs_no_model;
}

static int claim_named_model(query *q)
{
    exchange *e = q->exchange;
    fr_buffer name = {0};
    exchange_parameter(e, "model", &name);
    const claim_terms terms = {may_load(e), .only_reads = true};
    const int status = name.failed ? REFUSE(&q->why, STATUS_FAILED, "out of memory")
                                   : claim_model(e, fr_buffer_text(&name), terms, &q->why);
    fr_buffer_free(&name);
    if (status == STATUS_OK) q->served = e->claim->served;
    return status;
}

void take_query(work_item *work)
{
    exchange *e = (exchange *)work;
    server *s = e->server;
    query q = {s, .exchange = e};
    int status = e->quota.cancelled ? STATUS_NO_CONTENT : STATUS_OK;
    const bool claims = status == STATUS_OK && !e->route->reads_disk;
    if (claims) status = claim_named_model(&q);
    if (claims && status == STATUS_OK && !q.served) {
        wait_for_model(e);
    } else {
        send_answer(&q, status == STATUS_OK ? run_query(&q) : status);
    }
    s->unprepared--;
}
