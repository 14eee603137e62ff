//! Finding the code in a process that has `syscall` instructions of its own for io_uring.
//!
//! A wrong find only has that code's system calls trapped for nothing. A ring that is missed is
//! reported by `marks`. Nothing here allocates, since it runs while libraries start.

use std::ffi::{CStr, c_void};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use libc::{c_int, dl_phdr_info};
use memchr::memmem;

use crate::{index, trap};

const SYSCALL: &[u8] = b"\x0f\x05";
/// How many bytes before its `syscall` a call's number is looked for.
const REACH: usize = 192;

/// How many objects had ever been loaded at the last survey, or 0 before the first.
static LOADS: AtomicU64 = AtomicU64::new(0);

/// The C runtime calls this, for a profiler's sake, before the constructors of each object.
#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    if LOADS.load(Relaxed) != 0 {
        survey_new_objects();
    }
}

pub fn survey_new_objects() {
    let (mut count, mut loads) = (0, 0);
    each_object(|object| (count, loads) = (count + 1, object.dlpi_adds));
    // The newest are last.
    let mut old = u64::saturating_sub(count, loads.saturating_sub(LOADS.swap(loads, Relaxed)));
    let mut is_found = false;
    each_object(|object| match old.checked_sub(1) {
        Some(fewer) => old = fewer,
        None => is_found |= examine(object),
    });
    if is_found {
        trap::start();
    }
}

/// The loader's list is locked meanwhile, so no object is unloaded.
pub fn each_object<F: FnMut(&dl_phdr_info)>(mut visit: F) {
    unsafe extern "C" fn call<F: FnMut(&dl_phdr_info)>(
        object: *mut dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes an object, and the closure that it was given.
        unsafe { (*visit.cast::<F>())(&*object) };
        0
    }
    // SAFETY: the closure outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(call::<F>), (&raw mut visit).cast()) };
}

pub fn name(object: &dl_phdr_info) -> &CStr {
    // SAFETY: every object has a name, which is empty for the program.
    unsafe { CStr::from_ptr(object.dlpi_name) }
}

/// The contents of the readable segments of one kind that have these flags.
fn segments(object: &dl_phdr_info, kind: u32, flags: u32) -> impl Iterator<Item = &[u8]> {
    // SAFETY: the loader has mapped the headers.
    let headers = unsafe { std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
    let flags = flags | libc::PF_R;
    headers.iter().filter(move |it| it.p_type == kind && it.p_flags & flags == flags).map(|it| {
        let start = index(object.dlpi_addr.wrapping_add(it.p_vaddr));
        // SAFETY: the loader has mapped the segment.
        unsafe {
            std::slice::from_raw_parts(std::ptr::with_exposed_provenance(start), index(it.p_filesz))
        }
    })
}

/// Returns whether it has code that must be trapped.
fn examine(object: &dl_phdr_info) -> bool {
    if segments(object, libc::PT_NOTE, 0).any(|notes| memmem::find(notes, b"Go\0\0").is_some()) {
        // Go makes system calls on stacks that have no room for a signal.
        trap::forbid();
    }
    let file = name(object).to_bytes().rsplit(|byte| *byte == b'/').next().unwrap_or_default();
    let known = [trap::libc_address(), (examine as *const ()).addr()];
    let mut is_found = false;
    // The functions of a shared liburing are taken over instead, which is quicker.
    for code in segments(object, libc::PT_LOAD, libc::PF_X).filter(|_| !is_liburing(file)) {
        let place: Range<usize> = code.as_ptr().addr()..code.as_ptr().addr() + code.len();
        if !known.iter().any(|address| place.contains(address)) && calls_io_uring(code) {
            trap::include(place);
            is_found = true;
        }
    }
    is_found
}

/// Whether the program imports libaio's `io_submit` and no way to get events, as QEMU does.
pub fn reads_aio_ring_itself() -> bool {
    let mut verdict = None;
    // The program is the first object, and its first segment has the names that it imports.
    each_object(|object| {
        let names = segments(object, libc::PT_LOAD, 0).next().unwrap_or_default();
        let has = |name: &[u8]| memmem::find(names, name).is_some();
        verdict.get_or_insert_with(|| has(b"\0io_submit\0") && !has(b"getevents\0"));
    });
    verdict == Some(true)
}

/// auditwheel puts a hash before the `.so`.
fn is_liburing(file: &[u8]) -> bool {
    file.starts_with(b"liburing.so") || file.starts_with(b"liburing-")
}

fn calls_io_uring(code: &[u8]) -> bool {
    // A `mov` of 425 or 426, the numbers of `io_uring_setup` and `io_uring_enter`, to a register.
    // One for a function's argument is more likely to be a line number.
    let loads_number = |bytes: &[u8]| {
        matches!(bytes, [_, 0xb8 | 0xbb | 0xbd, ..] | [0x41, 0xbb..=0xbf, ..] | [0xc7, 0xc0, ..])
            && matches!(bytes, [_, _, 0xa9 | 0xaa, 1, 0, 0])
    };
    memmem::find_iter(code, SYSCALL)
        .any(|at| code[at.saturating_sub(REACH)..at].windows(6).any(loads_number))
}
