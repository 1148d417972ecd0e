/* File operations through AIO and io_uring. */
#include "expect.h"

#include <errno.h>
#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <stdint.h>

#define AT(pointer) ((uintptr_t)(pointer))

void aio(void) {
    char buffer[PAGE];
    struct iovec halves[] = {{noise, 128}, {noise + 128, 128}};
    struct io_event done[3];
    aio_context_t context = 0;
    int fd = STEP(open("a", NEW, 0600), "create ./a");
    struct iocb blocks[] = {
        {.aio_lio_opcode = IOCB_CMD_PWRITE, .aio_fildes = fd, .aio_buf = AT(text), .aio_nbytes = 100},
        {.aio_lio_opcode = IOCB_CMD_PWRITEV, .aio_fildes = fd, .aio_buf = AT(halves), .aio_nbytes = 2,
         .aio_offset = 100},
        {.aio_lio_opcode = IOCB_CMD_PREAD, .aio_fildes = fd, .aio_buf = AT(buffer), .aio_nbytes = PAGE},
    };
    struct iocb *list[] = {blocks, blocks + 1, blocks + 2};
    QUIET(syscall(SYS_io_setup, 4, &context));
    STEP(syscall(SYS_io_submit, context, 2, list), "write ./a 100@0 ~1\nwrite ./a 256@100 ~8");
    STEP(syscall(SYS_io_submit, context, 1, list + 2), "read ./a 356@0");
    QUIET(syscall(SYS_io_getevents, context, 3, 3, done, NULL));
}

struct ring {
    int fd;
    struct io_uring_params layout;
    char *queues;
    struct io_uring_sqe *entries;
};

static struct ring open_ring(unsigned flags, const char *operations) {
    struct ring ring = {.layout.flags = flags};
    const int both = PROT_READ | PROT_WRITE;
    ring.fd = STEP(syscall(SYS_io_uring_setup, 4, &ring.layout), operations);
    ring.queues = (char *)QUIET(mmap(NULL, PAGE, both, MAP_SHARED, ring.fd, IORING_OFF_SQ_RING));
    ring.entries = (void *)QUIET(mmap(NULL, PAGE, both, MAP_SHARED, ring.fd, IORING_OFF_SQES));
    return ring;
}

static unsigned *word(struct ring *ring, unsigned offset) {
    return (unsigned *)(ring->queues + offset);
}

/* Runs the entries in order, and returns the result of the last. */
static int submit(struct ring *ring, struct io_uring_sqe *entries, unsigned count) {
    unsigned *tail = word(ring, ring->layout.sq_off.tail);
    for (unsigned i = 0; i < count; i++) {
        /* Slots are filled backwards, so that only the ring's index array leads to them. */
        unsigned slot = 3 - (*tail & 3);
        ring->entries[slot] = entries[i];
        ring->entries[slot].flags |= i + 1 < count ? IOSQE_IO_LINK : 0;
        word(ring, ring->layout.sq_off.array)[*tail & 3] = slot;
        __atomic_add_fetch(tail, 1, __ATOMIC_RELEASE);
    }
    QUIET(syscall(SYS_io_uring_enter, ring->fd, count, count, IORING_ENTER_GETEVENTS, NULL, 0));
    unsigned head = __atomic_add_fetch(word(ring, ring->layout.cq_off.head), count, __ATOMIC_ACQ_REL);
    int result = ((struct io_uring_cqe *)word(ring, ring->layout.cq_off.cqes))[(head - 1) & 7].res;
    errno = -result;
    return result < 0 ? -1 : result;
}

#define ONE(...) submit(&ring, &(struct io_uring_sqe){__VA_ARGS__}, 1)

void ring(void) {
    char buffer[PAGE];
    struct iovec halves[] = {{noise, 128}, {noise + 128, 128}}, whole = {noise, PAGE};
    struct ring ring = open_ring(0, "");
    int fd = STEP(ONE(IORING_OP_OPENAT, .fd = AT_FDCWD, .addr = AT("a"), .open_flags = NEW, .len = 0600),
                  "create ./a");
    struct io_uring_sqe batch[] = {
        {IORING_OP_WRITE, .fd = fd, .addr = AT(text), .len = 100},
        {.opcode = IORING_OP_NOP},
        {IORING_OP_WRITEV, .fd = fd, .addr = AT(halves), .len = 2, .off = 100},
    };
    STEP(submit(&ring, batch, 3), "write ./a 100@0 ~1\nwrite ./a 256@100 ~8");
    STEP(ONE(IORING_OP_READ, .fd = fd, .addr = AT(buffer), .len = PAGE, .off = 6), "read ./a 350@6");
    QUIET(syscall(SYS_io_uring_register, ring.fd, IORING_REGISTER_BUFFERS, &whole, 1));
    STEP(ONE(IORING_OP_WRITE_FIXED, .fd = fd, .addr = AT(noise), .len = 512), "write ./a 512@0 ~8");
    STEP(ONE(IORING_OP_FALLOCATE, .fd = fd, .off = 5, .addr = 7, .len = FALLOC_FL_ZERO_RANGE),
         "write ./a 7@5");
    STEP(ONE(IORING_OP_RENAMEAT, .fd = AT_FDCWD, .addr = AT("a"), .len = AT_FDCWD, .addr2 = AT("b")),
         "rename ./a ./b");
    STEP(ONE(IORING_OP_UNLINKAT, .fd = AT_FDCWD, .addr = AT("b")), "delete ./b");
}

void hidden_ring(void) {
    struct ring ring = open_ring(0, "");
    int fd = STEP(open("a", NEW, 0600), "create ./a");
    QUIET(syscall(SYS_io_uring_register, ring.fd, IORING_REGISTER_FILES, &fd, 1));
    STEP(ONE(IORING_OP_WRITE, IOSQE_FIXED_FILE, .addr = AT(noise), .len = 256), "blind fixed files");
    QUIET(ONE(IORING_OP_WRITE, IOSQE_FIXED_FILE, .addr = AT(noise), .len = 256));
    open_ring(IORING_SETUP_SQPOLL, "blind SQPOLL");
}
