// Requiring this never returns. From then on, so does no read of the page that has the Ruby thread.
#include <ruby.h>

#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

void Init_withhold(void) {
    uintptr_t size = (uintptr_t)getpagesize();
    uintptr_t page = (uintptr_t)DATA_PTR(rb_thread_current()) & -size;
    struct uffdio_api api = {.api = UFFD_API};
    struct uffdio_register range = {{page, size}, .mode = UFFDIO_REGISTER_MODE_MISSING};
    int faults = (int)syscall(SYS_userfaultfd, 0);
    if (ioctl(faults, UFFDIO_API, &api) || ioctl(faults, UFFDIO_REGISTER, &range) ||
        madvise((void *)page, size, MADV_DONTNEED) || write(STDOUT_FILENO, "withheld\n", 9) < 0) {
        rb_sys_fail("userfaultfd");
    }
    for (;;) {
        pause();
    }
}
