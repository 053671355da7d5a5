//! The process that tools share, and others for the tools that may have crashed or hung it.

use std::{
    ops::Deref,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::Notify,
    time::{Instant, sleep, timeout_at},
};
use toolfleet_protocol::{Failure, FailureKind, Tenant};
use toolfleet_worker::Context;

use super::{
    Child, Keeper, Resident,
    running::ToolName,
    suspects::{Evidence, Suspects},
};

/// A suspect gets as many processes as fit into this, from 2 to [`MOST_PROCESSES`].
const SUSPECT_BYTES: u64 = 1 << 30;
const MOST_PROCESSES: u64 = 16;
/// A process that a cancelled call has hung is found out within this time. Until then no other tenant gets it.
const AFTER_CANCEL: Duration = Duration::from_secs(3);

pub struct Pool<R> {
    pub shared: Keeper<R>,
    isolation: Arc<Isolation<R>>,
    /// `Some` if the tools expect to share their state.
    callers: Option<Callers>,
}

struct Isolation<R> {
    suspects: Mutex<Suspects<Keeper<R>>>,
    freed: Notify,
}

#[derive(Default)]
struct Callers {
    first: OnceLock<Tenant>,
    are_several: AtomicBool,
}

/// A call's hold on its process. Dropping it without [`Lease::finish`] means that the call was cancelled.
pub struct Lease<R: Resident> {
    resident: Arc<R>,
    id: Option<u64>,
    place: Option<Place<R>>,
    is_finished: bool,
}

/// A call's place in a process of a suspect.
struct Place<R: Resident> {
    isolation: Arc<Isolation<R>>,
    keeper: Keeper<R>,
    tool: ToolName,
    tenant: Tenant,
}

impl<R: Resident> Pool<R> {
    pub fn new(resident: Option<R>) -> Self {
        let isolation = Arc::new(Isolation { suspects: Mutex::default(), freed: Notify::new() });
        Self { shared: Keeper::new(resident), isolation, callers: None }
    }

    /// For tools that build on each other's calls, as a browser's do. While only one tenant uses them, a first attempt
    /// is kept apart only if its tool has crashed a process of its own.
    pub fn stateful() -> Self {
        Self { callers: Some(Callers::default()), ..Self::new(None) }
    }

    /// The process for a call. Send the call at once.
    pub async fn lease<F>(&self, tool: &ToolName, call: &Context, start: impl Fn() -> F) -> Result<Lease<R>, Failure>
    where
        F: Future<Output = Result<R, Failure>> + Send + 'static,
    {
        // First, so that a program which cannot run twice is never kept from its shared process.
        let mut resident = self.shared.get(&start).await?;
        let mut place = None;
        if self.is_kept_apart(tool, call) {
            let bytes = resident.child().and_then(Child::memory).unwrap_or(SUSPECT_BYTES / MOST_PROCESSES);
            drop(resident);
            place = self.place(tool, call, (SUSPECT_BYTES / bytes.max(1)).clamp(2, MOST_PROCESSES) as usize).await?;
            let own = match &place {
                Some(place) => place.keeper.get(&start).await.inspect_err(|why| warn_of_sharing(tool, why)).ok(),
                None => None,
            };
            place = place.filter(|_| own.is_some());
            resident = match own {
                Some(own) => own,
                None => self.shared.get(&start).await?,
            };
        }
        let id = resident.child().map(|child| {
            child.running.report_to(|| {
                let (isolation, name, is_shared) =
                    (Arc::downgrade(&self.isolation), child.log.name.clone(), place.is_none());
                Box::new(move |tools| {
                    let Some(isolation) = isolation.upgrade() else { return };
                    let names: Vec<_> = tools.iter().map(|(tool, _)| &**tool).collect();
                    tracing::warn!(from = name, "it crashed or hung while running {}", names.join(", "));
                    isolation.suspects.lock().add(tools, is_shared);
                })
            });
            child.running.begin(tool.clone(), call.tenant.clone(), child.position())
        });
        Ok(Lease { resident, id, place, is_finished: false })
    }

    fn is_kept_apart(&self, tool: &str, call: &Context) -> bool {
        let needs_state = self.callers.as_ref().is_some_and(|callers| callers.is_only(&call.tenant));
        let evidence = self.isolation.suspects.lock().evidence(tool);
        evidence.is_some_and(|evidence| !needs_state || call.attempt > 1 || evidence == Evidence::Repeated)
    }

    /// `None` if the tool is no longer a suspect.
    async fn place(&self, tool: &ToolName, call: &Context, most: usize) -> Result<Option<Place<R>>, Failure> {
        // The tool keeps half of its time.
        let give_up_at = Instant::now() + call.deadline.remaining() / 2;
        loop {
            let freed = self.isolation.freed.notified();
            {
                let mut suspects = self.isolation.suspects.lock();
                if suspects.evidence(tool).is_none() {
                    return Ok(None);
                }
                if let Some(keeper) = suspects.take(tool, &call.tenant, most, || Keeper::new(None)) {
                    let (isolation, tool, tenant) = (self.isolation.clone(), tool.clone(), call.tenant.clone());
                    return Ok(Some(Place { isolation, keeper, tool, tenant }));
                }
            }
            if timeout_at(give_up_at, freed).await.is_err() {
                let message = format!("since it crashed or hung, the tool has only {most} processes, and all are busy");
                return Err(Failure::new(FailureKind::Unreachable, message));
            }
        }
    }
}

fn warn_of_sharing(tool: &str, why: &Failure) {
    tracing::warn!("`{tool}` runs in the shared process, since a second one does not start: {}", why.message);
}

impl Callers {
    /// Notes a caller, and tells whether there has been no other.
    fn is_only(&self, tenant: &Tenant) -> bool {
        if self.first.get_or_init(|| tenant.clone()) != tenant {
            self.are_several.store(true, Relaxed);
        }
        !self.are_several.load(Relaxed)
    }
}

impl<R: Resident> Lease<R> {
    pub fn finish(mut self) {
        self.is_finished = true;
    }
}

impl<R: Resident> From<Arc<R>> for Lease<R> {
    /// For a resident outside any pool.
    fn from(resident: Arc<R>) -> Self {
        Self { resident, id: None, place: None, is_finished: false }
    }
}

impl<R: Resident> Deref for Lease<R> {
    type Target = Arc<R>;

    fn deref(&self) -> &Arc<R> {
        &self.resident
    }
}

impl<R: Resident> Drop for Lease<R> {
    fn drop(&mut self) {
        if let Some((child, id)) = self.resident.child().zip(self.id) {
            child.running.end(id, !self.is_finished);
        }
        if let Some(place) = self.place.take().filter(|_| !self.is_finished)
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(async move {
                sleep(AFTER_CANCEL).await;
                drop(place);
            });
        }
    }
}

impl<R: Resident> Drop for Place<R> {
    fn drop(&mut self) {
        self.isolation.suspects.lock().give_back(&self.tool, &self.tenant, &self.keeper);
        self.isolation.freed.notify_waiters();
    }
}
