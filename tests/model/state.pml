// What the host and the workers share: protocol::State, Control and Roster, for a single lane.

#define PARKED 1     // A thread submits a task to a parked executor,
#define OPENED 2     // or to a queue that has just opened, and a lease then lasts until parking.
#define ORDERED 3    // Two threads submit a task each to an ordered queue,
#define UNORDERED 4  // or to an unordered one.
#define PULSE 5      // A task waits for a word that hardware sets, and may clear again,
#define RELAPSE 6    // and may then set once more.

#define WRITTEN 1         // Resident::tend probes only once all that is reserved is written.
#define PARK_EXCHANGE 2   // Resident::tend parks only if no wake() has cancelled the probe.
#define ACTIVITY_MUTEX 3  // Resident::wake_slowly waits until the back end has parked.
#define OFFERS_AT_STOP 4  // Resident::tend looks at the offers once the executor has stopped.
#define WATCH 5           // Engine::wake_for_conditions watches signals while it is parked,
#define DOUBT 6           // and in time takes any that holds for news.
#define PROBE_ACQUIRE 7   // Scheduler::scan acquires the probe before it looks at the lanes.
#define STIRRING 8        // It does not answer while another scan has a lane.
#define QUIET_BUSY 9      // is_quiet() finds no worker busy,
#define QUIET_SPELLS 10   // and that none has been.
#define BUSY_RELEASE 11   // Scheduler::serve_offers counts the spell before it clears its bit.
#define CHECK_EXCHANGE 12 // check_lane() locks the lane by an exchange,
#define LENT_EXCHANGE 13  // as Course::reattach does.
#define CLAIM 14          // claim() gives up when it has lost the race.
#define YIELD_OFFER 15    // Scheduler::linger puts its lane on offer when a lease ends.
#define TICKET_FIRST 16   // Worker::rest takes its ticket before it reads parked_,
#define REST_OFFERS 17    // and looks at the offers again.
#define FUTEX_TICKET 18   // Doorbell::sleep does not sleep on an old ticket.
#define RING_LAST 19      // Executor::resume clears parked_ before it rings.
#define UNCLAIM 20        // Scheduler::serve_offers gives its claim back if the roster has closed.

#include "choices.pml"

#define ME (1 << id)

// The ring holds two kernels, or a wait and a kernel.
#define PACKETS 2
#define unordered (variant == UNORDERED)
#define has_wait (variant >= PULSE)
bit stamped[PACKETS + 1];
bit signal;
byte runs[PACKETS];

// Lane. A Turn's epoch is left out: its phase and position tell turns apart well enough here.
mtype = {idle, blocked, lent, checking, offered, open};
mtype phase = idle;
byte position;

// Offers.
byte on_offer;  // tail - head.
short unclaimed;

// Roster.
byte present;
byte busy;
bool closed;

// Counters that are only compared for equality become a bit for each worker: is its copy current?
byte has_spells;  // Roster::spells.
byte has_probe;   // Control::probe.
bool answered;    // Control::quiet == Control::probe.
