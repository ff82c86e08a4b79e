/* The stand-in must notice what a GPU would punish. Each mistake is made in a child process. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "calls.h"
#include "faulty.h"

enum { BYTES = FAULTY_THREADS * sizeof(uint32_t) };

static CUfunction reverse;
static CUstream streams[2];
static CUdeviceptr on_device;
static uint32_t *pinned;

#define assert_done(call) assert_int_equal(call, CUDA_SUCCESS)

static int set_up(void **state)
{
    (void)state;
    CUcontext context = NULL;
    CUmodule module = NULL;
    assert_int_equal(cuMemAlloc(&on_device, BYTES), CUDA_ERROR_INVALID_CONTEXT);
    assert_done(cuDevicePrimaryCtxRetain(&context, 0));
    assert_done(cuCtxSetCurrent(context));
    assert_done(cuModuleLoadData(&module, ""));
    assert_done(cuModuleGetFunction(&reverse, module, "fr_kernel_reverse"));
    for (size_t i = 0; i < 2; i++) assert_done(cuStreamCreate(&streams[i], CU_STREAM_NON_BLOCKING));
    assert_done(cuMemAlloc(&on_device, BYTES));
    assert_done(cuMemHostAlloc((void **)&pinned, BYTES, 0));
    return 0;
}

static void launch(fr_args_reverse arguments, unsigned threads, unsigned shared)
{
    const CUlaunchConfig config = {1, 1, 1, threads, 1, 1, shared, streams[0], NULL, 0};
    assert_done(cuLaunchKernelEx(&config, reverse, (void *[]){&arguments}, NULL));
}

static void count_up(void)
{
    for (uint32_t i = 0; i < FAULTY_THREADS; i++) pinned[i] = i;
}

static void a_right_kernel_runs_when_it_is_waited_for(void **state)
{
    (void)state;
    for (size_t round = 0; round < 8; round++) {
        count_up();
        launch((fr_args_reverse){pinned, NO_MISTAKE}, FAULTY_THREADS, BYTES);
        assert_int_equal(pinned[0], 0);
        assert_done(cuStreamSynchronize(streams[0]));
        for (size_t i = 0; i < FAULTY_THREADS; i++)
            assert_int_equal(pinned[i], FAULTY_THREADS - 1 - i);
    }
}

/* How often, of 16 times, a kernel on one stream has run when another stream has been waited for.
 */
static size_t times_in_order(bool linked)
{
    CUevent event = NULL;
    assert_done(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    size_t count = 0;
    for (size_t round = 0; round < 16; round++) {
        count_up();
        launch((fr_args_reverse){pinned, NO_MISTAKE}, FAULTY_THREADS, BYTES);
        assert_done(cuEventRecord(event, streams[0]));
        if (linked) assert_done(cuStreamWaitEvent(streams[1], event, 0));
        assert_done(cuStreamSynchronize(streams[1]));
        count += pinned[0] != 0;
        assert_done(cuStreamSynchronize(streams[0]));
    }
    assert_done(cuEventDestroy(event));
    return count;
}

static void only_events_order_streams(void **state)
{
    (void)state;
    assert_int_equal(times_in_order(true), 16);
    assert_in_range(times_in_order(false), 1, 15);
}

static void assert_caught(fr_args_reverse arguments, unsigned threads, unsigned shared,
                          const char *words)
{
    FILE *messages = tmpfile();
    assert_non_null(messages);
    const pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        dup2(fileno(messages), STDERR_FILENO);
        launch(arguments, threads, shared);
        _exit(cuStreamSynchronize(streams[0]) != CUDA_SUCCESS);
    }
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    char text[1024] = "";
    assert_true(pread(fileno(messages), text, sizeof text - 1, 0) >= 0);
    fclose(messages);
    if (status == 0 || !strstr(text, words)) fail_msg("\"%s\" is not in \"%s\"", words, text);
}

static void mistakes_in_a_kernel_are_caught(void **state)
{
    (void)state;
    static const char *const WORDS[] = {
        [PAST_THE_END] = "outside every allocation",
        [MISALIGNED] = "misaligned address",
        [NO_BLOCK_BARRIER] = "races with thread",
        [NO_WARP_BARRIER] = "races with thread",
        [TWO_BARRIERS] = "a block has diverged",
        [HALF_A_SHUFFLE] = "lanes that never come",
        [TOO_EARLY] = "while earlier kernels may still run",
    };
    for (mistake_kind m = PAST_THE_END; m <= TOO_EARLY; m++)
        assert_caught((fr_args_reverse){standin_pointer(on_device), m}, FAULTY_THREADS, BYTES,
                      WORDS[m]);
}

static void mistakes_in_a_launch_are_caught(void **state)
{
    (void)state;
    uint32_t pageable[FAULTY_THREADS] = {0};
    const fr_args_reverse right = {pinned, NO_MISTAKE};
    assert_caught((fr_args_reverse){pageable, NO_MISTAKE}, FAULTY_THREADS, BYTES, "outside every");
    assert_caught(right, 2 * FAULTY_THREADS, BYTES, "128 threads, of at most 64");
    assert_caught(right, FAULTY_THREADS, BYTES - 4, "that the launch asked for");
    assert_caught(right, FAULTY_THREADS, STANDIN_PLAIN_SHARED + 1, "of at most 49152");
}

static void the_host_cannot_read_device_memory(void **state)
{
    (void)state;
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    assert_int_equal(write(ends[1], pinned, 1), 1);
    assert_int_equal(write(ends[1], standin_pointer(on_device), 1), -1);
    close(ends[0]);
    close(ends[1]);
}

static void device_memory_runs_out(void **state)
{
    (void)state;
    size_t free_bytes = 0;
    size_t total = 0;
    CUdeviceptr more = 0;
    assert_done(cuMemGetInfo(&free_bytes, &total));
    assert_int_equal(free_bytes, total - BYTES);
    assert_int_equal(cuMemAlloc(&more, free_bytes + 1), CUDA_ERROR_OUT_OF_MEMORY);
}

static void pinned_memory_runs_out_and_a_kernel_reads_no_other(void **state)
{
    (void)state;
    enum { LIMIT = 1 << 20 };
    void *more = NULL;
    setenv("CUDA_STANDIN_PINNED_MIB", "1", true);
    for (size_t round = 0; round < 2; round++) {
        assert_int_equal(cuMemHostAlloc(&more, LIMIT - BYTES + 1, 0), CUDA_ERROR_OUT_OF_MEMORY);
        assert_done(cuMemHostAlloc(&more, LIMIT - BYTES, 0));
        assert_done(cuMemFreeHost(more));
    }
    unsetenv("CUDA_STANDIN_PINNED_MIB");
    uint32_t *ordinary = calloc(1, BYTES);
    assert_caught((fr_args_reverse){ordinary, NO_MISTAKE}, FAULTY_THREADS, BYTES, "outside every");
    free(ordinary);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_right_kernel_runs_when_it_is_waited_for),
        cmocka_unit_test(only_events_order_streams),
        cmocka_unit_test(mistakes_in_a_kernel_are_caught),
        cmocka_unit_test(mistakes_in_a_launch_are_caught),
        cmocka_unit_test(the_host_cannot_read_device_memory),
        cmocka_unit_test(device_memory_runs_out),
        cmocka_unit_test(pinned_memory_runs_out_and_a_kernel_reads_no_other),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
