// A stream's pending launches: the submitter, the batch thread, and a waiter that flushes. Every
// launch must reach the driver once and in order, and none may wait for a later call.
#include "common.pml"

// Safeguards.
#define LOCKED_LEAVING 1  // The thread stops serving only under the stream's lock,
#define SECOND_LOOK 2     // and only if nothing is pending then.
#define ONLY_TRY 3        // It only tries that lock, as it takes the two out of order.
#define ISSUING_LOCK 4    // Whoever issues holds LaunchPath::mutex.
#define LEFT_OVER 5       // A submitter calls the thread for what the driver has no room for.
#define TICKET_FIRST 6    // The thread takes its ticket before it looks at the stream.

#define LAUNCHES (3)

bool stream_lock, issuing_lock;
byte appended, taken, issued;  // Counts of launches.
byte in_driver;
bool is_enlisted, is_served;
byte bell;

// LaunchPath::take_pending.
inline take_pending() { taken = (issued == taken -> appended : taken) }

// LaunchPath::issue_next, for one launch or for all that were taken.
inline issue_next() {
  first = issued;
  if
  :: end_of_batch = first + 1
  :: end_of_batch = taken
  fi;
  d_step { assert(in_driver == first); in_driver = end_of_batch }
  issued = end_of_batch
}

// Stream::issue_pending.
inline issue_pending(even_if_it_blocks) {
  if
  :: HAS(ISSUING_LOCK) -> lock(issuing_lock)
  :: else
  fi;
  do
  :: take_pending();
     if
     :: issued < taken -> issue_next()
     :: issued >= taken || !even_if_it_blocks -> break  // The driver may have no room.
     fi
  od;
  issuing_lock = issuing_lock && !HAS(ISSUING_LOCK)
}

// Stream::append_launch and issue_or_defer.
proctype submitter() {
  byte first, end_of_batch;
  do
  :: appended < LAUNCHES ->
     lock(stream_lock);
     appended++;
     if
     :: is_served
     :: true ->  // It is not served, or the launch is urgent.
        issue_pending(false);
        if
        :: !is_enlisted -> is_enlisted = true; RING(bell)
        :: is_enlisted || issued == appended || !HAS(LEFT_OVER)
        fi
     fi;
     stream_lock = false
  :: else -> break
  od
}

// Stream::flush, which may never be called.
proctype waiter() {
  byte first, end_of_batch;
  if
  :: lock(stream_lock);
     issue_pending(true);
     assert(in_driver == appended);
     stream_lock = false
  :: skip
  fi
}

inline try_lock(held) { d_step { is_locked = !held; held = true } }

// Stream::serve, with nothing pending, once its time is over.
inline stop_serving() {
  if
  :: HAS(LOCKED_LEAVING) -> try_lock(stream_lock)
  :: else -> is_locked = true
  fi;
  if
  :: is_locked ->
     if
     :: issued == appended || !HAS(SECOND_LOOK) -> is_served = false; is_enlisted = false
     :: else
     fi;
     stream_lock = stream_lock && !HAS(LOCKED_LEAVING)
  :: else
  fi
}

// Stream::serve, with launches pending and LaunchPath::mutex held.
inline serve_pending() {
  if
  :: issued == taken ->
     HAS(ONLY_TRY) || !stream_lock;
     try_lock(stream_lock);
     if
     :: is_locked -> take_pending(); stream_lock = false
     :: else
     fi
  :: else
  fi;
  if
  :: issued < taken -> issue_next()
  :: else
  fi;
  issuing_lock = false
}

// Context::serve_streams.
proctype batch_thread() {
  byte ticket, first, end_of_batch;
  bool is_locked;
  do
  :: ticket = bell;
     if
     :: is_enlisted ->
        is_served = true;
        if
        :: issued == appended -> stop_serving()
        :: else ->
           try_lock(issuing_lock);
           if
           :: is_locked -> serve_pending()
           :: else
           fi
        fi
     :: else ->
        ticket = (HAS(TICKET_FIRST) -> ticket : bell);
end:    SLEEP(bell, ticket)
     fi
  od
}

init {
  atomic { choose_safeguards(); run submitter(); run waiter(); run batch_thread() }
  timeout -> assert(in_driver == LAUNCHES)
}
