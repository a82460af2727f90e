/* longjmp.c: lets ThreadSanitizer see Lua's errors and yields. Linked into hosts in its builds.
 *
 * A fortified liblua jumps with __longjmp_chk, which the sanitizer does not intercept. The frames
 * jumped over would stay on its shadow stack, which grows slower with each until it overflows.
 */
#undef _FORTIFY_SOURCE
#include <setjmp.h>

__attribute__((visibility("default"))) void __longjmp_chk(jmp_buf target, int value) {
  longjmp(target, value);
}
