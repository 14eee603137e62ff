//! Links an installed libvfio-user if there is a recent one, and otherwise builds Debian's copy.
//!
//! Cargo passes no linker argument from a library to a program. So the directory of an installed
//! library goes to the program's own build script, as `DEP_VFIO_USER_RPATH`.

use std::env;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const PREFIX: &str = "LIBVFIO_USER_PREFIX";
const HEADER: &str = "include/vfio-user/libvfio-user.h";

/// What json-c's own build would find on 64-bit Linux with glibc, each as `HAVE_...`.
const JSON_C_FACILITIES: &str = "ATOMIC_BUILTINS DECL_INFINITY DECL_ISINF DECL_ISNAN DECL_NAN \
    ENDIAN_H FCNTL_H GETRANDOM LIMITS_H LOCALE_H OPEN SNPRINTF STDARG_H STDINT_H STDLIB_H \
    STRCASECMP STRDUP STRINGS_H STRNCASECMP STRTOLL STRTOULL SYS_RANDOM_H SYS_STAT_H SYS_TYPES_H \
    UNISTD_H USELOCALE VASPRINTF VSNPRINTF __THREAD";
const JSON_C_FILES: &str = "arraylist debug json_object json_tokener json_util linkhash printbuf \
    random_seed strerror_override";

fn main() {
    if let Err(error) = build() {
        println!("cargo::error={error}");
    }
}

fn build() -> Result<()> {
    println!("cargo::rerun-if-changed=src/glue.c");
    println!("cargo::rerun-if-changed=fetch-sources.sh");
    println!("cargo::rerun-if-env-changed={PREFIX}");
    let mut glue = cc::Build::new();
    glue.file("src/glue.c").define("_GNU_SOURCE", None).extra_warnings(true);
    glue.warnings_into_errors(env::var_os("CI").is_some());

    let Some(prefix) = installed_prefix()? else {
        let sources = fetch_sources()?;
        glue.flag("-isystem").flag(sources.join("libvfio-user/include")).compile("glue");
        return build_libraries(&sources);
    };
    glue.flag("-isystem").flag(prefix.join("include/vfio-user")).compile("glue");
    let libraries = ["lib", "lib64", &format!("lib/{}-linux-gnu", env::consts::ARCH)]
        .map(|directory| prefix.join(directory))
        .into_iter()
        .find(|it| ["so", "a"].iter().any(|end| it.join(format!("libvfio-user.{end}")).exists()))
        .ok_or_else(|| format!("{} has no libvfio-user.so; check {PREFIX}", prefix.display()))?;
    // An earlier build may have left Debian's copy where the linker looks first.
    for archive in ["libvfio-user.a", "libjson-c.a"] {
        let _ = std::fs::remove_file(Path::new(&env::var("OUT_DIR")?).join(archive));
    }
    println!("cargo::rustc-link-search={}", libraries.display());
    println!("cargo::rustc-link-lib=vfio-user");
    if !libraries.join("libvfio-user.so").exists() {
        println!("cargo::rustc-link-lib=json-c");
    }
    if !libraries.starts_with("/usr/lib") {
        println!("cargo::rustc-link-arg=-Wl,--disable-new-dtags,-rpath,{}", libraries.display());
        println!("cargo::metadata=rpath={}", libraries.display());
    }
    Ok(())
}

/// The prefix that the user has named, or else a usual one that has a recent library.
fn installed_prefix() -> Result<Option<PathBuf>> {
    let named = env::var_os(PREFIX).filter(|prefix| !prefix.is_empty());
    if named.as_ref().is_some_and(|prefix| prefix == "none") {
        return Ok(None);
    }
    let named = named.map(|prefix| users_directory().join(prefix));
    let usual = ["/usr/local", "/usr"].map(PathBuf::from);
    let found = || usual.into_iter().find(|prefix| prefix.join(HEADER).exists());
    let Some(prefix) = named.clone().or_else(found) else { return Ok(None) };
    let header = prefix.join(HEADER);
    println!("cargo::rerun-if-changed={}", header.display());
    let text = std::fs::read_to_string(&header)
        .map_err(|error| format!("cannot read {}: {error}; check {PREFIX}", header.display()))?;
    // The library has no version number, so a name in its header tells its age.
    if text.contains("LIBVFIO_USER_MAX_DMA_REGIONS") {
        return Ok(Some(prefix));
    }
    println!(
        "cargo::warning=the libvfio-user in {} is older than March 2026, and lets a client map at \
         most 64 regions. It is used only if {PREFIX} names it; otherwise Debian's copy is built",
        prefix.display()
    );
    Ok(named)
}

/// The directory in which the build was started, from which a relative path in a variable leads.
fn users_directory() -> PathBuf {
    env::var_os("PWD").map(PathBuf::from).filter(|path| path.is_dir()).unwrap_or(".".into())
}

fn fetch_sources() -> Result<PathBuf> {
    let output = Command::new("bash")
        .arg(env::current_dir()?.join("fetch-sources.sh"))
        .current_dir(users_directory())
        .stderr(Stdio::inherit())
        .output()
        .map_err(|error| format!("cannot run bash to fetch libvfio-user: {error}"))?;
    if !output.status.success() {
        return Err(format!("cannot fetch libvfio-user; or install it, and set {PREFIX}").into());
    }
    Ok(String::from_utf8(output.stdout)?.trim_end().into())
}

fn build_libraries(sources: &Path) -> Result<()> {
    let (json_c, generated) = (sources.join("json-c"), PathBuf::from(env::var("OUT_DIR")?));
    write_json_c_headers(&json_c, &generated)?;
    let mut common = cc::Build::new();
    common.includes([&json_c, &generated]).define("_GNU_SOURCE", None).std("gnu99").warnings(false);

    let mut library = common.clone();
    for entry in sources.join("libvfio-user/lib").read_dir()? {
        let path = entry?.path();
        // The pipe transport is for the library's own tests.
        if path.extension().is_some_and(|ending| ending == "c") && !path.ends_with("tran_pipe.c") {
            library.file(path);
        }
    }
    library.include(sources.join("libvfio-user/include")).compile("vfio-user");

    // Only the greeting of a client is JSON, so optimising it would gain nothing.
    let files = JSON_C_FILES.split_whitespace().map(|name| json_c.join(format!("{name}.c")));
    common.files(files).opt_level(0).compile("json-c");
    Ok(())
}

/// Writes the three headers that CMake would, so that the build does not need it.
fn write_json_c_headers(sources: &Path, out: &Path) -> Result<()> {
    let facilities = JSON_C_FACILITIES.split_whitespace().map(|name| format!("HAVE_{name} 1"));
    let sizes = ["INT64_T", "LONG", "LONG_LONG", "SIZE_T", "SSIZE_T"];
    let sizes = sizes.map(|name| format!("SIZEOF_{name} 8"));
    let others = ["SIZEOF_INT 4", "SPEC___THREAD __thread", "STDC_HEADERS 1"].map(String::from);
    let definitions = facilities.chain(sizes).chain(others).map(|it| format!("#define {it}\n"));
    std::fs::write(out.join("config.h"), definitions.collect::<String>())?;
    std::fs::write(out.join("json_config.h"), "#define JSON_C_HAVE_INTTYPES_H 1\n")?;

    // The lines that CMake fills in are for JSON Pointer and JSON Patch.
    let template = std::fs::read_to_string(sources.join("json.h.cmakein"))?;
    let lines = template.split_inclusive('\n').filter(|line| !line.starts_with('@'));
    Ok(std::fs::write(out.join("json.h"), lines.collect::<String>())?)
}
