/* list.h: an intrusive, circular, doubly linked list. The head is a link that holds no item.
 * A link that is in no list has a NULL `next`. The list's owner says what guards it. */
#ifndef GMPRT_LIST_H
#define GMPRT_LIST_H

#include "base/base.h"

typedef struct gmprt_link {
  struct gmprt_link *next, *prev;
} gmprt_link;

#define gmprt_list_each(link, head)                                                                \
  for (gmprt_link * (link) = (head)->next; (link) != (head); (link) = (link)->next)

static inline void gmprt_list_init(gmprt_link *head) { head->next = head->prev = head; }
static inline bool gmprt_list_is_empty(const gmprt_link *head) { return head->next == head; }
static inline bool gmprt_is_linked(const gmprt_link *link) { return link->next != NULL; }

static inline void gmprt_list_insert_after(gmprt_link *place, gmprt_link *link) {
  link->prev = place;
  link->next = place->next;
  place->next->prev = link;
  place->next = link;
}

static inline void gmprt_list_append(gmprt_link *head, gmprt_link *link) {
  gmprt_list_insert_after(head->prev, link);
}

static inline void gmprt_list_remove(gmprt_link *link) {
  gmprt_assert(gmprt_is_linked(link));
  link->prev->next = link->next;
  link->next->prev = link->prev;
  link->next = NULL;
}

#endif
