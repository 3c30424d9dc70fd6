// The start of the single executable. It runs the Python that follows it in the same file, on the glibc that
// follows too, so it needs nothing of the machine but the kernel and /proc, and it unpacks nothing to disk.
//
// It does what execve would: it maps Python and the dynamic loader, lays out their stack, and jumps. Unlike
// execve, that leaves the process with its name and with /proc/self/exe, which is also a zip of the modules.
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <unistd.h>

typedef struct {
    const char *name;
    off_t offset;
    size_t size;
} Part;

#include "parts.h" // build.py writes it: loader, python and libraries[]

#define SELF "/proc/self/exe"
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define CLOSE_ON_EXEC 1 // MFD_CLOEXEC
#define MAX_SEGMENTS 32
#define MAX_AUXILIARY 128

// The first names no real folder, since Python looks for settings beside it.
static const char *const arguments[] = {"/proc/self/rbsample", "-SPB", "-c", "import main; main.run()"};
static const char *const variables[] = {"PYTHONHOME=" SELF, "PYTHONPATH=" SELF, "PYTHONUTF8=1", "LC_ALL=C"};

typedef struct {
    char *base;
    Elf64_Ehdr header;
} Program;

static void require(int is_done, const char *action) {
    if (!is_done) {
        fprintf(stderr, "rbsample: can't %s: %s\n", action, strerror(errno));
        exit(1);
    }
}

static void map_segment(int self, Part part, char *base, const Elf64_Phdr *segment) {
    size_t page = (size_t)getpagesize(), lead = segment->p_vaddr % page;
    int rights = (segment->p_flags & PF_R ? PROT_READ : 0) | (segment->p_flags & PF_W ? PROT_WRITE : 0) |
                 (segment->p_flags & PF_X ? PROT_EXEC : 0);
    char *start = base + segment->p_vaddr - lead;
    size_t stored = lead + segment->p_filesz;
    require(mprotect(start, lead + segment->p_memsz, rights & ~PROT_EXEC) == 0 &&
                mmap(start, stored, rights, MAP_PRIVATE | MAP_FIXED, self,
                     part.offset + (off_t)(segment->p_offset - lead)) != MAP_FAILED,
            "map its code");
    if (segment->p_memsz > segment->p_filesz) {
        memset(start + stored, 0, -stored % page);
    }
}

static Program map_program(int self, Part part) {
    Program program;
    Elf64_Phdr segments[MAX_SEGMENTS];
    require(pread(self, &program.header, sizeof program.header, part.offset) > 0 &&
                pread(self, segments, sizeof segments, part.offset + (off_t)program.header.e_phoff) > 0,
            "read its own file");
    const Elf64_Phdr *end = segments + program.header.e_phnum;
    size_t size = 0;
    for (const Elf64_Phdr *each = segments; each < end; each++) {
        size = each->p_type == PT_LOAD ? each->p_vaddr + each->p_memsz : size;
    }
    program.base = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(program.base != MAP_FAILED, "map its code");
    for (const Elf64_Phdr *each = segments; each < end; each++) {
        if (each->p_type == PT_LOAD) {
            map_segment(self, part, program.base, each);
        }
    }
    return program;
}

// The loader opens libraries by name, so each becomes a file in memory. Returns its descriptor.
static int copy_to_memory(int self, Part part) {
    int first = (int)syscall(SYS_memfd_create, part.name, CLOSE_ON_EXEC);
    require(first >= 0, "call memfd_create, which a sandbox must allow");
    int file = fcntl(first, F_DUPFD_CLOEXEC, STDERR_FILENO + 1); // a standard stream may be closed
    close(first);
    for (off_t at = part.offset, end = at + (off_t)part.size; at < end;) {
        require(sendfile(file, self, &at, (size_t)(end - at)) > 0, "copy its libraries to memory");
    }
    return file;
}

static void require_whole(int self) {
    char end[22]; // of a zip file
    if (pread(self, end, sizeof end, lseek(self, 0, SEEK_END) - (off_t)sizeof end) < 0 ||
        memcmp(end, "PK\5\6", 4) != 0) {
        fputs("rbsample: this file was cut short or stripped. Copy it again.\n", stderr);
        exit(1);
    }
}

static _Noreturn void jump(const void *stack, const char *entry) {
#if defined(__x86_64__)
    __asm__ volatile("mov %0, %%rsp; jmp *%1" : : "r"(stack), "r"(entry) : "memory");
#elif defined(__aarch64__)
    __asm__ volatile("mov sp, %0; br %1" : : "r"(stack), "r"(entry) : "memory");
#endif
    __builtin_unreachable();
}

int main(int argc, char **argv, char **environment) {
    int self = open(SELF, O_RDONLY);
    require(self >= 0, "open " SELF " (/proc must be mounted, and this file readable)");
    require_whole(self);
    Program interpreter = map_program(self, loader), program = map_program(self, python);
    char preload[32 * (COUNT(libraries) + 1)], *text = stpcpy(preload, "LD_PRELOAD=");
    for (size_t index = 0; index < COUNT(libraries); index++) {
        text += sprintf(text, "/proc/self/fd/%d ", copy_to_memory(self, libraries[index]));
    }
    close(self);

    size_t count = 0;
    while (environment[count]) {
        count++;
    }
    size_t words = COUNT(arguments) + (size_t)argc + COUNT(variables) + count + 4 + 2 * MAX_AUXILIARY;
    _Alignas(16) const void *stack[words];
    const void **next = stack;
    *next++ = (void *)(COUNT(arguments) + (size_t)argc);
    next = mempcpy(next, arguments, sizeof arguments);
    next = mempcpy(next, argv, ((size_t)argc + 1) * sizeof *argv);
    next = mempcpy(next, variables, sizeof variables);
    *next++ = preload;
    // The user's variables, such as LD_PRELOAD, are meant for other programs. main.py takes the ~ off again.
    for (size_t index = 0; index < count; index++) {
        require(asprintf((char **)next++, "~%s", environment[index]) > 0, "copy its environment");
    }
    *next++ = NULL;

    Elf64_auxv_t *to = (Elf64_auxv_t *)next;
    for (const Elf64_auxv_t *from = (Elf64_auxv_t *)(environment + count + 1);; from++, to++) {
        *to = *from;
        uint64_t *value = &to->a_un.a_val;
        switch (to->a_type) {
        case AT_PHDR:
            *value = (uint64_t)program.base + program.header.e_phoff;
            break;
        case AT_PHNUM:
            *value = program.header.e_phnum;
            break;
        case AT_ENTRY:
            *value = (uint64_t)program.base + program.header.e_entry;
            break;
        case AT_BASE:
            *value = (uint64_t)interpreter.base;
            break;
        case AT_NULL:
            jump(stack, interpreter.base + interpreter.header.e_entry);
        }
    }
}
