/* interrupt.h: how preempt_timer.c has code run while another thread stands still. On POSIX that
 * thread runs it, in a signal handler (interrupt_signal.c). On Windows it is suspended meanwhile.
 */
#ifndef GMPRT_PLATFORM_PORTABLE_INTERRUPT_H
#define GMPRT_PLATFORM_PORTABLE_INTERRUPT_H

#include "platform/thread.h"

/* Makes the calling thread a target. False if the system refuses. Calls come one at a time. */
bool gmprt_interrupt_open(gmprt_interrupt_target *target);

/* The calling thread's, or NULL. Allocates nothing. */
gmprt_interrupt_target *gmprt_interrupt_self(void);

/* Called by a thread before it is to be interrupted, in case its host has shut that out. */
void gmprt_interrupt_accept(void);

/* The CPU time that the thread has used. */
gmprt_time gmprt_interrupt_cpu_time(const gmprt_interrupt_target *target);

/* Whether the thread may be interrupted now, having used `gain` of CPU time since it was last
 * looked at. A signal would cut short a call that it is blocked in. */
bool gmprt_interrupt_is_harmless(const gmprt_interrupt_target *target, gmprt_time gain);

/* Does not wait. Interrupts may be merged, or lost. */
void gmprt_interrupt_send(gmprt_interrupt_target *target);

/* Called by a thread before it blocks, so that an interrupt on its way cannot cut that call short.
 */
void gmprt_interrupt_drain(gmprt_interrupt_target *target);

/* For a thread that is ending, or that the child of a fork does not have. Once it returns, no
 * interrupt uses the target. */
void gmprt_interrupt_close(gmprt_interrupt_target *target);

/* preempt_timer.c defines these two. The first is the interrupt. The second is called by a thread
 * that has a target, as it ends. */
void gmprt_interrupt_arrived(gmprt_interrupt_target *target);
void gmprt_interrupt_thread_ends(gmprt_interrupt_target *target);

#endif
