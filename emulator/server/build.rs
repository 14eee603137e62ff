//! Lets the program find, when it runs, a libvfio-user that is installed under another prefix.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if let Ok(directory) = std::env::var("DEP_VFIO_USER_RPATH") {
        // The older kind of search path also serves the library's own need of json-c.
        println!("cargo::rustc-link-arg=-Wl,--disable-new-dtags,-rpath,{directory}");
    }
}
