/* stress.h: what the stress build (GMP_STRESS) adds. In any other, all of it compiles to nothing.
 *
 * That build always checks the lock order and each change of state. With GMP_STRESS_SEED in the
 * environment it also disturbs the schedule, in a way that the seed chooses.
 *
 * Invariant: nothing here orders memory, so it hides no race from ThreadSanitizer.
 */
#ifndef GMPRT_STRESS_H
#define GMPRT_STRESS_H

#include "base/base.h"

#ifdef GMPRT_STRESS

/* An assertion that is too costly for other builds. */
#define gmprt_check gmprt_assert

/* Marks a place where another thread's timing matters. May delay the thread, or end its slice. Each
 * lock and unlock is one already. */
void gmprt_race_point(void);

/* Stands for `usual`, but sometimes gives `rare` in a disturbed schedule. Both must be correct. */
#define gmprt_vary(usual, rare) (gmprt_stress_toss() ? (rare) : (usual))
bool gmprt_stress_toss(void);

#else
#define gmprt_check(condition) ((void)0)
#define gmprt_race_point() ((void)0)
#define gmprt_vary(usual, rare) (usual)
#endif

#endif
