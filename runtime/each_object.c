/* each_object.c: finding a runtime's shared objects of one type. */
#include "each_object.h"

#include "sched/scheduler.h"

void gmprt_each_object(gmprt_runtime *rt, const gmprt_object_type *type,
                       void (*take)(gmprt_object *object, void *context), void *context) {
  gmprt_lock_acquire(&rt->objects.lock);
  gmprt_list_each(link, &rt->objects.list) {
    gmprt_object *object = gmprt_container_of(link, gmprt_object, link);
    if (object->type == type && gmprt_refcount_try_retain(&object->references))
      take(object, context);
  }
  gmprt_lock_release(&rt->objects.lock);
}
