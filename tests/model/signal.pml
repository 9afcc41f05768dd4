// An operation waits for a signal that a kernel changes and tells nobody of, while the progress
// thread polls only as long as it has a reason, and otherwise sleeps. The operation must go on.
#include "common.pml"

// Safeguards.
#define ENDED_WRITER 1   // subscribe() has the signal polled even for a writer that has ended,
#define LATE_WRITER 2    // and so does add_writer().
#define WRITERS_FIRST 3  // A poll asks for writers before it reads the word.
#define TICKET_FIRST 4   // The thread takes its ticket before it looks for news.

bool word;
bool is_issued, has_ended;  // The kernel.
bool locked;                // SignalState::mutex_, which guards the next two.
bool is_listed;             // The kernel is among writers_.
bool is_subscribed;
byte resumed;
bool has_news;
byte bell;

inline watch() { has_news = true; RING(bell) }

// SignalState::has_writers.
inline has_writers(answer) {
  atomic { !locked -> is_listed = is_listed && !has_ended; answer = is_listed }
}

proctype kernel() {
  is_issued;
  word = true;
  has_ended = true
}

// QueueState::start_on_stream and SignalState::add_writer.
proctype submitter() {
  is_issued = true;
  atomic { !locked -> is_listed = true }
  if
  :: is_subscribed && (HAS(LATE_WRITER) || !has_ended) -> watch()
  :: else
  fi
}

// SignalState::subscribe.
proctype subscriber() {
  lock(locked);
  if
  :: word -> resumed++
  :: else ->
     is_subscribed = true;
     if
     :: is_listed && (HAS(ENDED_WRITER) || !has_ended) -> watch()
     :: else
     fi
  fi;
  locked = false
}

// Progress::poll, for a signal that it watches.
inline poll_signal() {
  has_writers(may_change);
  lock(locked);
  if
  :: is_subscribed && word -> is_subscribed = false; resumed++
  :: else
  fi;
  is_watching = is_subscribed;
  locked = false;
  if
  :: !HAS(WRITERS_FIRST) -> has_writers(may_change)
  :: else
  fi;
  is_watching = is_watching && may_change
}

// Progress::run.
proctype poller() {
  byte ticket;
  bool is_watching, may_change;
  do
  :: ticket = bell;
     if
     :: has_news -> is_watching = true; has_news = false
     :: else
     fi;
     if
     :: is_watching -> poll_signal()
     :: else ->
        ticket = (HAS(TICKET_FIRST) -> ticket : bell);
end:    SLEEP(bell, ticket)
     fi
  od
}

init {
  atomic { choose_safeguards(); run kernel(); run submitter(); run subscriber(); run poller() }
  timeout -> assert(resumed == 1)
}
