//! Rust futures on a small thread pool. Some tasks panic, and some are cancelled while they wait.
//!
//!     sudo ringside record --async -- build/examples/futures 5

use std::collections::BTreeMap;
use std::future::Future;
use std::panic::{catch_unwind, resume_unwind, AssertUnwindSafe};
use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};
use std::{env, process, ptr, thread};

#[derive(Default)]
struct Pool {
    timers: Mutex<BTreeMap<Instant, Vec<Waker>>>,
    changed: Condvar,
}

/// Waking a job polls it, and only the pool's threads wake one.
struct Job(Mutex<Option<Pin<Box<dyn Future<Output = ()> + Send>>>>);

impl Wake for Job {
    fn wake(self: Arc<Self>) {
        let waker = Waker::from(self.clone());
        let mut slot = self.0.lock().unwrap();
        if let Some(future) = slot.as_mut() {
            let poll = || future.as_mut().poll(&mut Context::from_waker(&waker));
            if !matches!(catch_unwind(AssertUnwindSafe(poll)), Ok(Poll::Pending)) {
                *slot = None;
            }
        }
    }
}

impl Pool {
    fn wake_at(&self, due: Instant, waker: Waker) {
        self.timers.lock().unwrap().entry(due).or_default().push(waker);
        self.changed.notify_one();
    }

    fn spawn(&self, future: impl Future<Output = ()> + Send + 'static) {
        self.wake_at(Instant::now(), Arc::new(Job(Mutex::new(Some(Box::pin(future))))).into());
    }

    fn run_until(&self, end: Instant) {
        while Instant::now() < end {
            let mut timers = self.timers.lock().unwrap();
            let due = timers.keys().next().map_or(end, |&due| due.min(end));
            if let Some(left) = due.checked_duration_since(Instant::now()) {
                drop(self.changed.wait_timeout(timers, left));
            } else if let Some(wakers) = timers.remove(&due) {
                drop(timers);
                wakers.into_iter().for_each(Waker::wake);
            }
        }
    }
}

struct Sleep(&'static Pool, Instant);

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if Instant::now() >= self.1 {
            return Poll::Ready(());
        }
        self.0.wake_at(self.1, context.waker().clone());
        Poll::Pending
    }
}

#[no_mangle]
#[inline(never)]
fn parse_rows() {
    let mut sum = 1u64;
    for i in 0..500_000 {
        let next = sum.wrapping_mul(31).wrapping_add(i ^ sum >> 7);
        unsafe { ptr::write_volatile(&mut sum, next) };
    }
}

async fn query_database(pool: &'static Pool, request: u32) {
    ringside::point!(Sleep(pool, Instant::now() + Duration::from_millis(4))).await;
    parse_rows();
    if request % 7 == 0 {
        resume_unwind(Box::new("no such row"));
    }
}

async fn handle_request(pool: &'static Pool, request: u32) {
    // A task of its own, which is cancelled when the request ends in time.
    let _deadline = ringside::task!("watch_deadline", std::future::pending::<()>());
    ringside::frame!("query_database", query_database(pool, request)).await;
}

/// Starts the connection's next request, however this one ends.
struct Next(&'static Pool, u32);

impl Drop for Next {
    fn drop(&mut self) {
        accept(self.0, self.1);
    }
}

async fn serve(pool: &'static Pool, request: u32) {
    let _next = Next(pool, request + 1);
    ringside::frame!("handle_request", handle_request(pool, request)).await;
}

fn accept(pool: &'static Pool, request: u32) {
    let route = if request % 4 == 0 { "/orders" } else { "/users" };
    pool.spawn(ringside::task!("serve", serve(pool, request)).label("route", route));
}

fn main() {
    let seconds = env::args().nth(1).and_then(|text| text.parse().ok()).unwrap_or(0.0);
    if seconds <= 0.0 {
        eprintln!("usage: futures SECONDS");
        process::exit(2);
    }
    let end = Instant::now() + Duration::from_secs_f64(seconds);
    let pool: &'static Pool = Box::leak(Box::default());
    (0..8).for_each(|_| accept(pool, 1));
    thread::scope(|scope| {
        for _ in 0..3 {
            let worker = thread::Builder::new().name("worker".into());
            worker.spawn_scoped(scope, || pool.run_until(end)).unwrap();
        }
    });
}
