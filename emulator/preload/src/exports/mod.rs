//! The functions that are taken over, and the way to the real ones.
//!
//! A variadic function is declared with its one optional argument, which 64-bit Linux passes alike.

use std::ffi::c_void;
use std::sync::atomic::{AtomicPtr, Ordering};

use libc::c_int;
use rustix::io::{Errno, Result};

/// `NAME | ALIAS (PARAMETERS) -> TYPE, real => BODY;` exports each name. In the body, `real()` calls
/// the function that it hides, with the same arguments.
macro_rules! take_over {
    (@one $name:ident ($($argument:ident: $kind:ty),*) $result:ty, $real:ident, $body:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $kind),*) -> $result {
            let $real = || next!($name($($argument: $kind),*) -> $result);
            #[allow(unused_unsafe, clippy::macro_metavars_in_unsafe)]
            // SAFETY: the arguments are as the C function requires.
            unsafe { $body }
        }
    };
    ($($($name:ident)|+ ($($parameters:tt)*) -> $result:ty, $real:ident => $body:expr;)*) => {
        $(take_over!(@each [$($name)+] ($($parameters)*) $result, $real, $body);)*
    };
    (@each [$($name:ident)+] $parameters:tt $result:ty, $real:ident, $body:expr) => {
        $(take_over!(@one $name $parameters $result, $real, $body);)+
    };
}

/// Calls the function that one of these hides.
macro_rules! next {
    ($name:ident($($argument:ident: $kind:ty),*) -> $result:ty) => {{
        type Function = unsafe extern "C" fn($($kind),*) -> $result;
        static NEXT: super::Next = super::Next::new(concat!(stringify!($name), "\0"));
        // SAFETY: that is the function's type, and these are the caller's arguments.
        unsafe { std::mem::transmute::<*mut std::ffi::c_void, Function>(NEXT.get())($($argument),*) }
    }};
}

mod changes;
mod descriptors;
mod directories;
mod liburing;
mod names;
mod streams;
pub mod system;

struct Next {
    /// With its NUL.
    name: &'static str,
    address: AtomicPtr<c_void>,
}

impl Next {
    const fn new(name: &'static str) -> Self {
        Self { name, address: AtomicPtr::new(std::ptr::null_mut()) }
    }

    #[inline]
    fn get(&self) -> *mut c_void {
        let address = self.address.load(Ordering::Relaxed);
        if address.is_null() { self.find() } else { address }
    }

    #[cold]
    fn find(&self) -> *mut c_void {
        // SAFETY: the name ends with NUL.
        let mut address = unsafe { libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr().cast()) };
        if address.is_null() {
            address = self.find_in_plug_ins();
        }
        assert!(!address.is_null(), "no library has {}", self.name);
        self.address.store(address, Ordering::Relaxed);
        address
    }

    /// A plug-in's libraries are not in the global order, and its liburing may have any name.
    fn find_in_plug_ins(&self) -> *mut c_void {
        let mut names = Vec::new();
        crate::survey::each_object(|object| names.push(crate::survey::name(object).to_owned()));
        let object_of = |address: *const c_void| {
            let mut found = std::mem::MaybeUninit::<libc::Dl_info>::zeroed();
            // SAFETY: it only fills in the structure, for which zeroes will do.
            unsafe {
                libc::dladdr(address, found.as_mut_ptr());
                found.assume_init().dli_fbase
            }
        };
        let own = object_of(std::ptr::from_ref(self).cast());
        // SAFETY: the names end with NUL. The library that has the function is kept loaded.
        let found = names.iter().find_map(|name| unsafe {
            let library = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            let library = std::ptr::NonNull::new(library)?.as_ptr();
            let address = libc::dlsym(library, self.name.as_ptr().cast());
            if address.is_null() || object_of(address) == own {
                libc::dlclose(library);
                return None;
            }
            Some(address)
        });
        found.unwrap_or_default()
    }
}

pub fn errno() -> &'static mut c_int {
    // SAFETY: it is this thread's, and callers use it at once.
    unsafe { &mut *libc::__errno_location() }
}

/// A result as libc gives it.
fn or_fail<T>(result: Result<T>, failure: T) -> T {
    result.unwrap_or_else(|error| {
        *errno() = error.raw_os_error();
        failure
    })
}

fn to_c<T: From<i8>>(result: Result<T>) -> T {
    or_fail(result, T::from(-1))
}

fn failed_with<T: From<i8> + PartialEq>(result: &T, error: Errno) -> bool {
    *result == T::from(-1) && *errno() == error.raw_os_error()
}
