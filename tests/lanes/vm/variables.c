// A library whose variables end early in a resident page, of any size.
static volatile char room[65536 + 8] __attribute__((aligned(65536)));

__attribute__((constructor)) static void touch(void) {
    room[sizeof room - 1] = 1;
}
