//! The real functions, which those that the library exports hide from the program.

use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicPtr, Ordering};

use crate::objects;

/// Calls the function that has this name in the next library, as `RTLD_NEXT` finds it.
macro_rules! next {
    ($name:ident($($argument:ident: $kind:ty),*) -> $result:ty) => {{
        type Function = unsafe extern "C" fn($($kind),*) -> $result;
        static NEXT: $crate::real::Next = $crate::real::Next::new(concat!(stringify!($name), "\0"));
        // SAFETY: that is the function's type, and these are the caller's arguments.
        unsafe { std::mem::transmute::<*mut std::ffi::c_void, Function>(NEXT.get())($($argument),*) }
    }};
}
pub(crate) use next;

mod old_glibc;

/// A real function, whose address is looked up at its first call.
pub struct Next {
    /// The name ends with a NUL.
    name: &'static str,
    address: AtomicPtr<c_void>,
}

impl Next {
    pub const fn new(name: &'static str) -> Self {
        Self { name, address: AtomicPtr::new(std::ptr::null_mut()) }
    }

    #[inline]
    pub fn get(&self) -> *mut c_void {
        let address = self.address.load(Ordering::Relaxed);
        if address.is_null() { self.find() } else { address }
    }

    #[cold]
    fn find(&self) -> *mut c_void {
        // SAFETY: the name ends with NUL.
        let name = unsafe { CStr::from_bytes_with_nul_unchecked(self.name.as_bytes()) };
        // SAFETY: it only looks the name up.
        let found = unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) };
        let mut address = old_glibc::in_current_version(name, found);
        if address.is_null() {
            address = old_glibc::substitute(name);
        }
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
        objects::each_object(|object| names.push(objects::name(object).to_owned()));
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

/// Where the object that has this address is loaded.
fn object_of(address: *const c_void) -> *mut c_void {
    let mut found = std::mem::MaybeUninit::<libc::Dl_info>::zeroed();
    // SAFETY: it only fills in the structure, for which zeroes will do.
    unsafe {
        libc::dladdr(address, found.as_mut_ptr());
        found.assume_init().dli_fbase
    }
}

/// The function in libc itself. Before glibc 2.34, the `linked` one may be a copy in libpthread.
pub fn in_libc(name: &CStr, linked: *const c_void) -> *const c_void {
    if object_of(linked) == object_of(libc::gnu_get_libc_version as *const c_void) {
        return linked;
    }
    // SAFETY: the names end with NUL, and libc is loaded already.
    let found = unsafe {
        let library = libc::dlopen(c"libc.so.6".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        libc::dlsym(library, name.as_ptr())
    };
    if found.is_null() { linked } else { found }
}
