use super::*;
use crate::perf::tally::Operation::{self, Flush, Read, Trim, Write};

fn entries(text: impl AsRef<[u8]>, sources: &[&str]) -> Result<(Vec<Entry>, Trace)> {
    let sources: Vec<_> = sources.iter().map(|name| name.to_string()).collect();
    let input = Box::new(io::Cursor::new(text.as_ref().to_vec()));
    let mut trace = Trace::new("trace".into(), input, &sources);
    let entries = std::iter::from_fn(|| trace.next().transpose()).collect::<Result<_>>()?;
    Ok((entries, trace))
}

fn requests_of(text: impl AsRef<[u8]>, sources: &[&str]) -> Vec<Request> {
    let request = |entry| if let Entry::Request(request) = entry { Some(request) } else { None };
    entries(text, sources).unwrap().0.into_iter().filter_map(request).collect()
}

fn outline(text: impl AsRef<[u8]>) -> Vec<(Start, Operation, u64, u64)> {
    let outline = |it: Request| (it.start, it.operation, it.offset, it.length);
    requests_of(text, &[]).into_iter().map(outline).collect()
}

/// Each of the events is what follows the PID. They are a microsecond apart.
fn blkparse(events: &[&str]) -> String {
    let line = |(nth, event)| format!("259,0    1 {nth:8}     7.{nth:06}000  4711  {event}\n");
    events.iter().enumerate().map(line).collect()
}

#[test]
fn version_3_gives_each_request_its_time_since_the_first() {
    let log = "fio version 3 iolog\n5 f add\n9 f open\n100 f read 512 1024\n150 f trim 0 4096\n\
               140 f sync 8192 0\n200 f sync_file_range 0 0\n300 f close\n";

    let at = Start::At;
    assert_eq!(
        outline(log),
        [(at(0), Read, 512, 1024), (at(50_000), Trim, 0, 4096), (at(50_000), Flush, 0, 0)]
    );
    assert_eq!(entries(log, &[]).unwrap().1.skipped(), 1);
}

#[test]
fn the_waits_of_version_2_add_up_and_the_shortest_are_discarded() {
    let log = "fio version 2 iolog\nf write 0 1\nf wait 100 0\nf wait 99 0\nf datasync 0 0\n\
               f wait 250 0\nf read 0 1";

    let starts: Vec<_> = requests_of(log, &[]).iter().map(|request| request.start).collect();
    assert_eq!(starts, [0, 100_000, 350_000].map(Start::After));
}

#[test]
fn a_log_reads_the_same_however_it_was_saved() {
    let clean = "fio version 3 iolog\n0 /a b/c write 4096 512 plid=3\n7 /a b/c read 0 512\n";
    let saved = "\u{feff}FIO Version 3 iolog \r\n# Mine.\r\n\r\n 0\t/a b/c  WRITE 4096 512 PLID=3\r\n\
                 7 /a b/c Read 0 512";

    assert_eq!(outline(saved), outline(clean));
    let plids: Vec<_> = requests_of(saved, &["/a b/c"]).iter().map(|it| it.plid).collect();
    assert_eq!(plids, [Some(3), None]);
}

#[test]
fn an_appended_log_is_a_part_with_times_of_its_own() {
    let log = "fio version 3 iolog\n9000000 f read 0 1\n";
    let (entries, _) = entries(format!("{log}{}", log.replace("9000000", "5")), &[]).unwrap();

    assert!(matches!(
        entries[..],
        [Entry::Request(_), Entry::NextPart, Entry::Request(Request { start: Start::At(0), .. })]
    ));
}

#[test]
fn chosen_sources_are_numbered_as_they_were_named() {
    let log = "fio version 2 iolog\na read 1 1\nb read 2 1\nc read 3 1\n";

    let found: Vec<_> =
        requests_of(log, &["c", "a"]).iter().map(|it| (it.offset, it.source)).collect();
    assert_eq!(found, [(1, 1), (3, 0)]);
    let error = format!("{:#}", entries(log, &["a", "d"]).err().unwrap());
    assert_eq!(error, r#"trace: the trace has no request for --source "d"; choose from "b", "c""#);
}

#[test]
fn a_request_counts_once_as_it_was_issued() {
    let events = blkparse(&[
        "Q   W 8 + 8 [fio]",
        "G   W 8 + 8 [fio]",
        "Q   W 16 + 8 [fio]",
        "M   W 16 + 8 [fio]",
        "m   N bfq4711S insert_request",
        "D   W 8 + 16 [fio]",
        "R   W 8 + 16 [0]",
        "D   W 8 + 16 [kworker/1:1H]",
        "C   W 8 + 16 [0]",
        "D   W 8 + 16 (    1200) [Web Content]",
    ]);

    assert_eq!(outline(events), [0, 4000].map(|at| (Start::At(at), Write, 4096, 8192)));
}

#[test]
fn a_trace_without_issues_is_read_by_its_queue_events() {
    let events = blkparse(&["Q FWFS 8 + 8 [jbd2] plid=2", "C  WS 8 + 8 [0]", "Q  RA 0 + 1 [cat]"]);

    let found: Vec<_> =
        requests_of(&events, &[]).iter().map(|it| (it.operation, it.fua, it.plid)).collect();
    assert_eq!(found, [(Flush, false, None), (Write, true, Some(2)), (Read, false, None)]);
    assert_eq!(entries(events, &[]).unwrap().1.format(), "blkparse's Q events");
}

#[test]
fn passthrough_commands_are_skipped_and_a_name_need_not_be_utf_8() {
    let events = blkparse(&["D   R 4096 (06 00 ..) [nvme]", "D   N 0 [nvme]", "D  FN [kworker]"]);
    let text = [events.as_bytes(), b"259,0 1 9 7.5 1 D DS 8 + 8 [\xe6\x97]\n"].concat();

    assert_eq!(
        outline(&text),
        [(Start::At(0), Flush, 0, 0), (Start::At(499_998_000), Trim, 4096, 4096)]
    );
    assert_eq!(entries(text, &[]).unwrap().1.skipped(), 2);
}

#[test]
fn an_error_names_its_line_and_its_fix() {
    let log = |lines: &str| format!("fio version 3 iolog\n0 f read 0 1\n{lines}").into_bytes();
    let events = |event| blkparse(&["D   R 0 + 1 [fio]", "C   R 0 + 1 [0]", event]).into_bytes();
    let cases = [
        (log("1 f raed 0 1"), "line 3", "use read, write"),
        (log("f read 0 1"), "line 3", "version 3 has first"),
        (log("1 f read 4k 1"), "line 3", "\"4k\" cannot be its offset"),
        (log("1 f read -1 1"), "line 3", "decimal digits"),
        (log("1 f read 99999999999999999999 1"), "line 3", "decimal digits"),
        (log("1 f read 0"), "line 3", "ends before its length"),
        (log("1 f wait 100 0"), "line 3", "no wait"),
        (log("1 f read 0 1 plid=1"), "line 3", "only a write"),
        (log("1 f write 0 1 plid=65536"), "line 3", "0 to 65535"),
        (log("1 f write 0 1 \x1b[2J"), "line 3", "\"\\u{1b}[2J\" follows the length"),
        (log("1 g read 0 1"), "line 3", "both \"f\" and \"g\"; name one with --source"),
        (log("3000000 f read 0 1\n5 f read 0 1"), "line 4", "sort the trace"),
        (log("1700000000000000 f read 0 1"), "line 3", "unit of times"),
        (log(&"x".repeat(9000)), "line 3", "over 8 KiB"),
        (events("D   W 8"), "line 3", "SECTOR + COUNT"),
        (events("D  ZR 8 + 8 [fio]"), "line 3", "without zones"),
        (events("D   W 36028797018963968 + 8 [fio]"), "line 3", "too large"),
        ([events("P   N [fio]"), b"8,0 W 8 8".into()].concat(), "line 4", "without -f"),
        (b"fio version 4 iolog".into(), "line 1", "use 2 or 3"),
        (b"\n0,4096,512".into(), "line 2", "begins no trace"),
        (b"\x07tae\0\0".into(), "line 1", "blkparse -i"),
        (b"\x1f\x8b\x08".into(), "line 1", "--replay -"),
        (b"\xff\xfef\0i\0o\0".into(), "line 1", "UTF-8"),
        (b"fio version 2 iolog\nf add\n".into(), "trace:", "no request"),
    ];
    for (text, place, fix) in cases {
        let error = format!("{:#}", entries(text, &[]).err().expect(fix));
        assert!(error.contains(place) && error.contains(fix), "{error}");
    }
}
