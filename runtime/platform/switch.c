/* switch.c: switching stacks, and telling the sanitizers and the C++ runtime about it. */
#include "platform/machine.h"
#include "platform/stack.h"

#ifdef GMPRT_ASAN
#include <sanitizer/asan_interface.h>

/* ASan reveals the bounds of a thread's own stack only to the code that has just left it. */
static _Thread_local gmprt_stack *departed;

static GMPRT_NOINLINE void depart(gmprt_stack *from, gmprt_stack *to) {
  departed = from;
  __sanitizer_start_switch_fiber(&from->fiber, to->base, to->size);
}

static GMPRT_NOINLINE void arrive(void *fiber) {
  const void *base;
  size_t size;
  __sanitizer_finish_switch_fiber(fiber, &base, &size);
  if (!departed->room) {
    departed->base = (char *)base;
    departed->size = size;
  }
}

static void create_fiber(gmprt_stack *stack) { (void)stack; }

static void destroy_fiber(gmprt_stack *stack) {
  ASAN_UNPOISON_MEMORY_REGION(stack->saved, (size_t)(stack->room - (char *)stack->saved));
}

#elif defined(GMPRT_TSAN)
#include <sanitizer/tsan_interface.h>

/* A macro, because TSan keeps a call stack for each fiber, and no function may return between the
 * two switches. */
#define depart(from, to)                                                                           \
  ((from)->fiber = __tsan_get_current_fiber(), __tsan_switch_to_fiber((to)->fiber, 0))

static void arrive(void *fiber) { (void)fiber; }
static void create_fiber(gmprt_stack *stack) { stack->fiber = __tsan_create_fiber(0); }
static void destroy_fiber(gmprt_stack *stack) { __tsan_destroy_fiber(stack->fiber); }

#else
#define depart(from, to) ((void)0)
#define arrive(fiber) ((void)0)
#define create_fiber(stack) ((void)0)
#define destroy_fiber(stack) ((void)0)
#endif

static void start(void *message, void *entry) {
  arrive(NULL);
  (*(gmprt_stack_entry *)entry)(message);
  gmprt_fatal("a stack's entry function returned");
}

void gmprt_stack_prepare(gmprt_stack *stack, gmprt_stack_entry entry) {
  char *top = stack->room - 16;
  *(gmprt_stack_entry *)(void *)top = entry;
  stack->saved = gmprt_machine_prepare(stack->base, top, start, top);
  create_fiber(stack);
}

void gmprt_stack_forget(gmprt_stack *stack) {
  if (stack->saved)
    destroy_fiber(stack);
  stack->saved = NULL;
}

static inline void *switch_stack(gmprt_stack *from, gmprt_stack *to, void *message) {
  gmprt_check(gmprt_holds_no_lock());
  depart(from, to);
  message = gmprt_machine_switch(&from->saved, &to->saved, message);
  arrive(from->fiber);
  return message;
}

/* The exceptions that a thread is handling, as the Itanium C++ ABI lays them out. The function is
 * NULL in a program that has no C++ in it. */
typedef struct exceptions {
  void *caught;
  unsigned uncaught_count;
} exceptions;

exceptions *thread_exceptions(void) __asm__("__cxa_get_globals")
    __attribute__((weak, visibility("default")));

/* A goroutine that parks in a handler takes them along, or a `throw;` would get its sibling's. */
static GMPRT_NOINLINE void *switch_with_exceptions(gmprt_stack *from, gmprt_stack *to,
                                                   void *message) {
  exceptions *of_thread = thread_exceptions(), own = *of_thread;
  *of_thread = (exceptions){0};
  message = switch_stack(from, to, message);
  if (own.caught || own.uncaught_count)
    *thread_exceptions() = own;
  return message;
}

void *gmprt_stack_switch(gmprt_stack *from, gmprt_stack *to, void *message) {
  if (gmprt_unlikely(thread_exceptions != NULL))
    return switch_with_exceptions(from, to, message);
  return switch_stack(from, to, message);
}
