//! Tasks on one thread, in simulated time. The same seed always gives the same schedule.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    future::poll_fn,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use toolfleet_protocol::Timestamp;

const START: u64 = 1_800_000_000_000_000;

thread_local! {
    static NOW: Cell<u64> = const { Cell::new(START) };
    static CURRENT: Cell<usize> = const { Cell::new(0) };
    static TASKS: RefCell<Vec<Option<Task>>> = const { RefCell::new(Vec::new()) };
    /// When each task is next polled.
    static DUE: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) };
}

/// A group of tasks that freeze and die together.
#[derive(Default)]
pub struct Process {
    pub frozen_until: Cell<Timestamp>,
    pub is_dead: Cell<bool>,
}

struct Task {
    process: Rc<Process>,
    future: Pin<Box<dyn Future<Output = ()>>>,
}

/// Items that arrive at set times, for one task.
pub struct Queue<T> {
    items: RefCell<VecDeque<(Timestamp, T)>>,
    receiver: Cell<Option<usize>>,
}

/// Runs until `main` is done, and then drops all other tasks.
pub fn run(seed: u64, main: impl Future<Output = ()> + 'static) {
    fastrand::seed(seed);
    NOW.set(START);
    let is_done = Rc::new(Cell::new(false));
    let done = is_done.clone();
    spawn(&Rc::default(), async move {
        main.await;
        done.set(true);
    });
    while !is_done.get() {
        poll_next_task();
    }
    TASKS.take();
    DUE.take();
}

fn poll_next_task() {
    let (index, at) = DUE.with_borrow_mut(|due| {
        let (index, at) = due.iter_mut().enumerate().min_by_key(|(_, at)| **at).expect("the main task is there");
        (index, std::mem::replace(at, u64::MAX))
    });
    NOW.set(at.max(NOW.get()));
    CURRENT.set(index);
    let Some(mut task) = TASKS.with_borrow_mut(|tasks| tasks[index].take()) else { return };
    if task.process.is_dead.get() {
        return;
    } else if task.process.frozen_until.get() > now() {
        wake(index, task.process.frozen_until.get());
    } else if task.future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready() {
        return;
    }
    TASKS.with_borrow_mut(|tasks| tasks[index] = Some(task));
}

pub fn spawn(process: &Rc<Process>, future: impl Future<Output = ()> + 'static) {
    TASKS.with_borrow_mut(|tasks| {
        let free = (0..tasks.len()).find(|index| tasks[*index].is_none() && *index != CURRENT.get());
        let index = free.unwrap_or_else(|| {
            tasks.push(None);
            DUE.with_borrow_mut(|due| due.push(u64::MAX));
            tasks.len() - 1
        });
        tasks[index] = Some(Task { process: process.clone(), future: Box::pin(future) });
        wake(index, now());
    });
}

fn wake(task: usize, at: Timestamp) {
    DUE.with_borrow_mut(|due| due[task] = due[task].min(at.micros()));
}

/// The true time, from which each process's clock is a little off.
pub fn now() -> Timestamp {
    Timestamp::from_micros(NOW.get())
}

pub async fn sleep(duration: Duration) {
    Queue::<()>::default().receive(now() + duration).await;
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { items: RefCell::default(), receiver: Cell::new(None) }
    }
}

impl<T> Queue<T> {
    pub fn send(&self, delay: Duration, item: T) {
        let (at, mut items) = (now() + delay, self.items.borrow_mut());
        let index = items.partition_point(|(other, _)| *other <= at);
        items.insert(index, (at, item));
        self.receiver.get().into_iter().for_each(|task| wake(task, at));
    }

    pub fn try_receive(&self) -> Option<T> {
        self.items.borrow_mut().pop_front_if(|(at, _)| *at <= now()).map(|(_, item)| item)
    }

    pub async fn receive(&self, until: Timestamp) -> Option<T> {
        poll_fn(|_| {
            let item = self.try_receive();
            if item.is_some() || now() >= until {
                self.receiver.set(None);
                return Poll::Ready(item);
            }
            self.receiver.set(Some(CURRENT.get()));
            wake(CURRENT.get(), self.items.borrow().front().map_or(until, |(at, _)| until.min(*at)));
            Poll::Pending
        })
        .await
    }
}
