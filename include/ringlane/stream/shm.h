/* The producer's end of a ringlane `shm:` stream. C99 or C++, with nothing to link but libc.
 * Under a strict -std=c99, include it first, or define _DEFAULT_SOURCE yourself.
 *
 *     struct ringlane_shm ring;
 *     if (ringlane_shm_create(&ring, "camera", 4096, 64) != 0) { perror("camera"); }
 *     while (more) {
 *       void* page = ringlane_shm_claim(&ring);
 *       if (page != NULL) { fill(page); ringlane_shm_publish(&ring, 4096); }
 *       else if (errno == EPIPE) { break; }
 *     }
 *     ringlane_shm_close(&ring);
 *
 * One thread at a time may use a ring. docs/streams.md gives the layout for other languages. */
#ifndef RINGLANE_STREAM_SHM_H
#define RINGLANE_STREAM_SHM_H

#ifndef _DEFAULT_SOURCE
#define _DEFAULT_SOURCE 1
#endif

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define RINGLANE_SHM_MAGIC UINT64_C(0x454e414c474e4952) /* "RINGLANE", little-endian. */
#define RINGLANE_SHM_VERSION 1
#define RINGLANE_SHM_PREFIX "/ringlane-stream-" /* Of the name for shm_open. */
#define RINGLANE_SHM_MAX_NAME 200
#define RINGLANE_SHM_MAX_PAGE_BYTES (UINT64_C(1) << 30)
#define RINGLANE_SHM_MAX_PAGES (UINT64_C(1) << 20)

/* ringlane_shm_header::consumer. */
enum { RINGLANE_SHM_AWAITED, RINGLANE_SHM_BLOCK, RINGLANE_SHM_DROP, RINGLANE_SHM_GONE };

/* Each group of 128 bytes has one writer. */
struct ringlane_shm_header {
  /* The producer, once. `magic` is written last. */
  uint64_t magic;
  uint64_t version;
  uint64_t page_bytes;
  uint64_t pages;
  uint64_t reserved0[12];
  /* The producer. Page n is in place n % pages, and is whole once `published` exceeds n. */
  uint64_t published;
  uint64_t dropped;
  uint64_t closed;
  uint64_t reserved1[13];
  /* The consumer: how many pages it has finished with. */
  uint64_t returned;
  uint64_t reserved2[15];
  /* The consumer, as it starts and ends. */
  uint64_t consumer;
  uint64_t consumer_pid;
  uint64_t reserved3[14];
};

/* One for each place, after the header. */
struct ringlane_shm_note {
  uint64_t bytes;
  uint64_t sequence;     /* Pages published or dropped before this one. */
  uint64_t published_ns; /* CLOCK_MONOTONIC, or 0. */
  uint64_t reserved;
};

struct ringlane_shm {
  struct ringlane_shm_header* header;
  int descriptor; /* Locked with flock for as long as the producer lives. */
};

static inline uint64_t ringlane_shm_page_offset(uint64_t page_bytes, uint64_t pages,
                                                uint64_t place) {
  const uint64_t front =
      sizeof(struct ringlane_shm_header) + pages * sizeof(struct ringlane_shm_note);
  return (front + 4095) / 4096 * 4096 + place * ((page_bytes + 127) / 128 * 128);
}

/* Makes the ring, with mode 0600. It replaces one whose producer is gone, and fails with EBUSY if
 * that one lives. Returns 0, or -1 and sets errno. */
static inline int ringlane_shm_create(struct ringlane_shm* ring, const char* name,
                                      uint64_t page_bytes, uint64_t pages) {
  char path[sizeof RINGLANE_SHM_PREFIX + RINGLANE_SHM_MAX_NAME];
  if (snprintf(path, sizeof path, RINGLANE_SHM_PREFIX "%s", name) >= (int)sizeof path ||
      page_bytes - 1 >= RINGLANE_SHM_MAX_PAGE_BYTES || pages - 1 >= RINGLANE_SHM_MAX_PAGES) {
    errno = EINVAL;
    return -1;
  }
  const int old = shm_open(path, O_RDONLY, 0);
  if (old >= 0) {
    const int lives = flock(old, LOCK_SH | LOCK_NB) != 0;
    close(old);
    if (lives) {
      errno = EBUSY;
      return -1;
    }
    shm_unlink(path);
  }
  ring->descriptor = shm_open(path, O_RDWR | O_CREAT | O_EXCL, 0600);
  if (ring->descriptor < 0) {
    return -1;
  }
  /* Allocating now makes a full /dev/shm an error here, rather than a SIGBUS later. */
  const uint64_t size = ringlane_shm_page_offset(page_bytes, pages, pages);
  int code = flock(ring->descriptor, LOCK_EX) != 0
                 ? errno
                 : posix_fallocate(ring->descriptor, 0, (off_t)size);
  void* memory = MAP_FAILED;
  if (code == 0) {
    memory = mmap(0, size, PROT_READ | PROT_WRITE, MAP_SHARED, ring->descriptor, 0);
    code = errno;
  }
  if (memory == MAP_FAILED) {
    shm_unlink(path);
    close(ring->descriptor);
    errno = code;
    return -1;
  }
  ring->header = (struct ringlane_shm_header*)memory;
  ring->header->version = RINGLANE_SHM_VERSION;
  ring->header->page_bytes = page_bytes;
  ring->header->pages = pages;
  __atomic_store_n(&ring->header->magic, RINGLANE_SHM_MAGIC, __ATOMIC_RELEASE);
  return 0;
}

static inline int ringlane_shm_consumer_died(const struct ringlane_shm_header* header) {
  return header->consumer_pid != 0 && kill((pid_t)header->consumer_pid, 0) != 0 && errno == ESRCH;
}

/* Whether ringlane_shm_claim would wait now. With `thorough`, it makes a system call to see whether
 * the consumer has died. */
static inline int ringlane_shm_would_wait(const struct ringlane_shm* ring, int thorough) {
  const struct ringlane_shm_header* header = ring->header;
  const uint64_t consumer = __atomic_load_n(&header->consumer, __ATOMIC_ACQUIRE);
  return header->published - __atomic_load_n(&header->returned, __ATOMIC_ACQUIRE) >=
             header->pages &&
         (consumer == RINGLANE_SHM_AWAITED ||
          (consumer == RINGLANE_SHM_BLOCK && !(thorough && ringlane_shm_consumer_died(header))));
}

/* The next page to fill. While the ring is full it waits, unless the consumer asked for dropping:
 * then it counts a drop and returns NULL with errno ENOBUFS. Returns NULL with errno EPIPE once the
 * consumer has stopped or died. */
static inline void* ringlane_shm_claim(struct ringlane_shm* ring) {
  const uint64_t yields_before_naps = 4096;
  const struct timespec nap = {0, 50000};
  struct ringlane_shm_header* header = ring->header;
  for (uint64_t polls = 0;; ++polls) {
    const uint64_t consumer = __atomic_load_n(&header->consumer, __ATOMIC_ACQUIRE);
    /* Pairs with the consumer's release, after which it reads the page no more. */
    const uint64_t returned = __atomic_load_n(&header->returned, __ATOMIC_ACQUIRE);
    if (consumer != RINGLANE_SHM_GONE && header->published - returned < header->pages) {
      return (char*)header + ringlane_shm_page_offset(header->page_bytes, header->pages,
                                                      header->published % header->pages);
    }
    const int drops = consumer == RINGLANE_SHM_DROP;
    const int suspects = drops ? header->dropped % 64 == 0 : polls >= yields_before_naps;
    if (consumer == RINGLANE_SHM_GONE ||
        (consumer != RINGLANE_SHM_AWAITED && suspects && ringlane_shm_consumer_died(header))) {
      errno = EPIPE;
      return 0;
    }
    if (drops) {
      __atomic_store_n(&header->dropped, header->dropped + 1, __ATOMIC_RELEASE);
      errno = ENOBUFS;
      return 0;
    }
    if (polls < yields_before_naps) {
      sched_yield();
    } else {
      nanosleep(&nap, 0);
    }
  }
}

/* Publishes the first `bytes` of the page that was last claimed. */
static inline void ringlane_shm_publish(struct ringlane_shm* ring, uint64_t bytes) {
  struct ringlane_shm_header* header = ring->header;
  struct ringlane_shm_note* note =
      (struct ringlane_shm_note*)(header + 1) + header->published % header->pages;
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  note->bytes = bytes;
  note->sequence = header->published + header->dropped;
  note->published_ns = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
  /* Pairs with the consumer's acquire, which then sees the page and its note. */
  __atomic_store_n(&header->published, header->published + 1, __ATOMIC_RELEASE);
}

/* Ends the stream. What was published stays for the consumer, which removes the ring. */
static inline void ringlane_shm_close(struct ringlane_shm* ring) {
  struct ringlane_shm_header* header = ring->header;
  const uint64_t size = ringlane_shm_page_offset(header->page_bytes, header->pages, header->pages);
  __atomic_store_n(&header->closed, 1, __ATOMIC_RELEASE);
  munmap(header, size);
  close(ring->descriptor);
}

#endif
