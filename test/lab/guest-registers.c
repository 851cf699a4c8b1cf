// User-Mode Linux 6.1 has a buffer of a fixed size for a process's vector registers, and the machine's kernel takes only
// a whole set of them. On a CPU with more registers, such as one with AMX, the guest would stop at its first program.
// guest.sh preloads this wrapper, which fills up the set with the values that the process has already.
#include <dlfcn.h>
#include <elf.h>
#include <string.h>
#include <sys/types.h>
#include <sys/uio.h>

enum { GET_REGISTERS = 0x4204, SET_REGISTERS = 0x4205 };

long ptrace(int request, pid_t pid, void *kind, void *data) {
  static long (*real)(int, pid_t, void *, void *);
  static char registers[1 << 16];
  if (!real) real = dlsym(RTLD_NEXT, "ptrace");
  if (request != SET_REGISTERS || kind != (void *)NT_X86_XSTATE) return real(request, pid, kind, data);

  struct iovec *given = data, whole = {registers, sizeof registers};
  if (real(GET_REGISTERS, pid, kind, &whole) < 0) return -1;
  memcpy(registers, given->iov_base, given->iov_len);
  return real(SET_REGISTERS, pid, kind, &whole);
}
