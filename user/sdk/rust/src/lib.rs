//! Logical stacks of futures, for `ringside record --async`. It works with any executor, and links
//! to libringside.
//!
//! ```
//! async fn query_database() {}
//!
//! async fn serve() {
//!     ringside::frame!("query_database", query_database()).await
//! }
//!
//! let future = ringside::task!("serve", serve()).label("route", "/users");
//! ```

use std::cell::Cell;
use std::ffi::{c_void, CString};
use std::future::Future;
use std::mem::MaybeUninit;
use std::os::raw::{c_char, c_int};
use std::panic::{catch_unwind, resume_unwind, AssertUnwindSafe};
use std::pin::Pin;
use std::ptr::{null, null_mut};
use std::task::{Context, Poll};
use std::thread;

/// Makes a future a task of this kind. Wrap what is given to the executor.
#[macro_export]
macro_rules! task {
    ($name:literal, $future:expr) => {
        $crate::Task::new(concat!($name, "\0"), $future)
    };
}

/// Makes a future a frame of the task that awaits it. Outside a task it does nothing.
#[macro_export]
macro_rules! frame {
    ($name:literal, $future:expr) => {
        $crate::Frame::new(Some(concat!($name, "\0")), concat!(file!(), "\0"), line!(), $future)
    };
}

/// Marks an await point, such as a timer's or a socket's, and adds no frame.
#[macro_export]
macro_rules! point {
    ($future:expr) => {
        $crate::Frame::new(None, concat!(file!(), "\0"), line!(), $future)
    };
}

// The types of ringside/async.h.
#[repr(C)]
#[derive(Clone, Copy)]
struct RawFrame {
    caller: *const RawFrame,
    function: *const c_char,
    file: *const c_char,
    line: u32,
    depth: u32,
    dispatch: *const c_void,
}

#[repr(C)]
struct RawLabel {
    key: *const c_char,
    value: *const c_char,
}

type RawTask = MaybeUninit<[u64; 6]>;
type Hook = unsafe extern "C" fn(*mut RawTask, *mut RawFrame, *const c_void);

const DONE: c_int = 0;
const FAILED: c_int = 1;
const CANCELLED: c_int = 2;

#[link(name = "ringside")]
extern "C" {
    fn ringside_enabled() -> c_int;
    fn ringside_call(run: extern "C" fn(*mut c_void, *const c_void), argument: *mut c_void);
    fn ringside_task_create(task: *mut RawTask, kind: *const c_char, top: *const RawFrame);
    fn ringside_task_resume(task: *mut RawTask, top: *mut RawFrame, dispatch: *const c_void);
    fn ringside_task_suspend(task: *mut RawTask, top: *const RawFrame);
    fn ringside_task_complete(task: *mut RawTask, outcome: c_int);
    fn ringside_task_label(task: *mut RawTask, labels: *const RawLabel, count: usize);
    fn ringside_frame_enter(task: *mut RawTask, frame: *mut RawFrame, dispatch: *const c_void);
    fn ringside_frame_resume(task: *mut RawTask, frame: *mut RawFrame, dispatch: *const c_void);
    fn ringside_frame_leave(task: *mut RawTask, frame: *const RawFrame);
    fn ringside_frame_unwind(task: *mut RawTask, frame: *const RawFrame);
}

fn c_text(text: &'static str) -> *const c_char {
    assert!(text.ends_with('\0'), "use the macros of this crate");
    text.as_ptr().cast()
}

impl RawFrame {
    /// `caller` is null or valid.
    unsafe fn new(caller: *const RawFrame, function: *const c_char) -> RawFrame {
        let depth = caller.as_ref().map_or(1, |caller| caller.depth + 1);
        RawFrame { caller, function, file: null(), line: 0, depth, dispatch: null() }
    }
}

/// One poll of a task. It and its frames are on the thread's stack, for as long as CURRENT has it.
struct Run {
    task: *mut RawTask,
    top: *mut RawFrame,
    /// Leaf first, a copy of the deepest stack that was left pending.
    waiting: *mut Vec<RawFrame>,
}

thread_local! {
    static CURRENT: Cell<*mut Run> = const { Cell::new(null_mut()) };
}

/// Polls a future after a hook, in a function of its own for the logical frames to replace. A panic
/// is caught, since it must not unwind through C.
unsafe fn dispatch<F: Future>(
    hook: Hook,
    run: *mut Run,
    future: Pin<&mut F>,
    context: &mut Context<'_>,
) -> thread::Result<Poll<F::Output>> {
    struct Call<'a, 'b, F: Future> {
        hook: Hook,
        run: *mut Run,
        future: Pin<&'a mut F>,
        context: &'a mut Context<'b>,
        result: thread::Result<Poll<F::Output>>,
    }
    extern "C" fn poll<F: Future>(argument: *mut c_void, dispatch: *const c_void) {
        // SAFETY: the argument is the Call below, which outlives this function.
        let call = unsafe { &mut *argument.cast::<Call<F>>() };
        unsafe { (call.hook)((*call.run).task, (*call.run).top, dispatch) };
        call.result = catch_unwind(AssertUnwindSafe(|| call.future.as_mut().poll(call.context)));
    }
    let mut call = Call { hook, run, future, context, result: Ok(Poll::Pending) };
    ringside_call(poll::<F>, (&mut call as *mut Call<F>).cast());
    call.result
}

/// What [`task!`] makes.
#[must_use = "futures do nothing unless they are polled"]
pub struct Task<F> {
    future: F,
    raw: RawTask,
    kind: *const c_char,
    texts: Vec<CString>,
    labels: Vec<RawLabel>,
    waiting: Vec<RawFrame>,
    finished: bool,
}

// SAFETY: the pointers are to static or owned text, or are not followed outside the poll that set them.
unsafe impl<F: Send> Send for Task<F> {}
unsafe impl<F: Sync> Sync for Task<F> {}

impl<F> Task<F> {
    #[doc(hidden)]
    pub fn new(kind: &'static str, future: F) -> Task<F> {
        let kind = c_text(kind);
        let mut raw = RawTask::uninit();
        unsafe { ringside_task_create(&mut raw, kind, &RawFrame::new(null(), kind)) };
        let (texts, labels, waiting) = Default::default();
        Task { future, raw, kind, texts, labels, waiting, finished: false }
    }

    /// Adds a label, such as a route or a trace id, which the task's samples inherit.
    pub fn label(mut self, key: &str, value: &str) -> Task<F> {
        let [key, value] = [key, value].map(|text| {
            let text = CString::new(text.replace('\0', "_")).unwrap_or_default();
            self.texts.push(text);
            self.texts[self.texts.len() - 1].as_ptr()
        });
        self.labels.push(RawLabel { key, value });
        unsafe { ringside_task_label(&mut self.raw, self.labels.as_ptr(), self.labels.len()) };
        self
    }

    fn finish(&mut self, outcome: c_int) {
        if !std::mem::replace(&mut self.finished, true) {
            unsafe { ringside_task_complete(&mut self.raw, outcome) };
        }
    }

    unsafe fn suspend(&mut self, root: &RawFrame) {
        let mut top: *const RawFrame = null();
        for frame in self.waiting.iter_mut().rev() {
            frame.caller = top;
            top = frame;
        }
        ringside_task_suspend(&mut self.raw, if top.is_null() { root } else { top });
        self.waiting.clear();
    }
}

impl<F> Drop for Task<F> {
    fn drop(&mut self) {
        self.finish(CANCELLED);
    }
}

impl<F: Future> Future for Task<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        // SAFETY: `future` is never moved out, and CURRENT is restored before `run` goes.
        unsafe {
            let this = self.get_unchecked_mut();
            let mut root = RawFrame::new(null(), this.kind);
            let mut run = Run { task: &mut this.raw, top: &mut root, waiting: &mut this.waiting };
            let run: *mut Run = &mut run;
            let outer = CURRENT.with(|current| current.replace(run));
            let future = Pin::new_unchecked(&mut this.future);
            let result = dispatch(ringside_task_resume, run, future, context);
            CURRENT.with(|current| current.set(outer));
            match result {
                Ok(Poll::Pending) => this.suspend(&root),
                Ok(Poll::Ready(_)) => this.finish(DONE),
                Err(_) => this.finish(FAILED),
            }
            result.unwrap_or_else(|panic| resume_unwind(panic))
        }
    }
}

/// What [`frame!`] and [`point!`] make.
#[must_use = "futures do nothing unless they are polled"]
pub struct Frame<F> {
    future: F,
    function: Option<&'static str>,
    file: &'static str,
    line: u32,
    pending: bool,
}

impl<F> Frame<F> {
    #[doc(hidden)]
    pub fn new(function: Option<&'static str>, file: &'static str, line: u32, future: F) -> Self {
        Frame { future, function, file, line, pending: false }
    }
}

impl Run {
    /// The frames are gone by the time that the task is suspended, so they are copied.
    unsafe fn note_pending(&self) {
        let waiting = &mut *self.waiting;
        if ringside_enabled() == 0 || waiting.len() >= (*self.top).depth as usize {
            return;
        }
        waiting.clear();
        let mut next: *const RawFrame = self.top;
        while let Some(frame) = next.as_ref() {
            waiting.push(*frame);
            next = frame.caller;
        }
    }
}

impl<F: Future> Frame<F> {
    unsafe fn poll_in(&mut self, run: *mut Run, context: &mut Context<'_>) -> Poll<F::Output> {
        let (task, caller) = ((*run).task, (*run).top);
        let future = Pin::new_unchecked(&mut self.future);
        let function = match self.function {
            Some(function) => c_text(function),
            None => return future.poll(context),
        };
        let mut frame = RawFrame::new(caller, function);
        (*run).top = &mut frame;
        let hook: Hook = if self.pending { ringside_frame_resume } else { ringside_frame_enter };
        let result = dispatch(hook, run, future, context);
        match result {
            Ok(Poll::Pending) => {
                (*run).note_pending();
                ringside_frame_resume(task, caller, (*caller).dispatch);
            }
            Ok(Poll::Ready(_)) => ringside_frame_leave(task, (*run).top),
            Err(_) => ringside_frame_unwind(task, (*run).top),
        }
        (*run).top = caller;
        self.pending = false;
        result.unwrap_or_else(|panic| resume_unwind(panic))
    }
}

impl<F: Future> Future for Frame<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        // SAFETY: `future` is never moved out, and `run` is that of a poll further up this stack.
        unsafe {
            let this = self.get_unchecked_mut();
            let run = CURRENT.with(Cell::get);
            if run.is_null() {
                return Pin::new_unchecked(&mut this.future).poll(context);
            }
            let caller = (*run).top;
            ((*caller).file, (*caller).line) = (c_text(this.file), this.line);
            let result = this.poll_in(run, context);
            this.pending = result.is_pending();
            if this.pending {
                (*run).note_pending();
            }
            ((*caller).file, (*caller).line) = (null(), 0);
            result
        }
    }
}

/// A pending future that is dropped, such as the loser of a select, is not what its task waits for.
impl<F> Drop for Frame<F> {
    fn drop(&mut self) {
        let run = CURRENT.with(Cell::get);
        if self.pending && !run.is_null() {
            // SAFETY: as in poll.
            unsafe { (*(*run).waiting).clear() };
        }
    }
}
