//! Trees of memory areas.

use super::Guest;

/// Readable, writable and shared.
pub const SHARED: u64 = 0xb;

#[derive(Clone, Copy, Debug)]
pub struct Area {
    pub start: u64,
    pub end: u64,
    pub flags: u64,
    pub file: u64,
}

impl Guest {
    /// `areas` are in order. Each maps its file from the third page on.
    pub fn set_areas(&self, task: u64, areas: &[Area]) {
        let mm = self.get(task, "task_struct.mm");
        let make = |&Area { start, end, flags, file }| {
            let range = [("vm_start", start), ("vm_end", end), ("vm_mm", mm), ("vm_pgoff", 2)];
            let object = self.make("vm_area_struct", &range);
            self.set(object, "vm_area_struct", &[("vm_flags", flags), ("vm_file", file)]);
            object
        };
        let objects: Vec<_> = areas.iter().map(make).collect();
        self.set(mm, "mm_struct", &[("map_count", areas.len() as u64)]);
        if !self.build.modern {
            return self.set(mm, "mm_struct", &[("mm_rb.rb_node", self.binary_tree(&objects))]);
        }
        let (mut slots, mut next) = (Vec::new(), 0);
        for (area, object) in areas.iter().zip(objects) {
            slots.extend((area.start > next).then(|| (area.start - 1, 0)));
            slots.push((area.end - 1, object));
            next = area.end;
        }
        slots.push((u64::MAX, 0));
        slots = self.maple_level(&slots, "maple_range_64", 16, 1);
        while slots.len() > 1 {
            slots = self.maple_level(&slots, "maple_arange_64", 10, 3);
        }
        self.set(mm, "mm_struct", &[("mm_mt.ma_root", slots[0].1 | 2)]);
    }

    fn binary_tree(&self, objects: &[u64]) -> u64 {
        let (left, [middle, right @ ..]) = objects.split_at(objects.len() / 2) else { return 0 };
        let node = middle + self.offset("vm_area_struct.vm_rb");
        let (left, right) = (self.binary_tree(left), self.binary_tree(right));
        self.set(node, "rb_node", &[("rb_left", left), ("rb_right", right)]);
        node
    }

    /// Packs slots, each with the last address that it covers, into nodes.
    fn maple_level(
        &self,
        slots: &[(u64, u64)],
        record: &str,
        width: usize,
        kind: u64,
    ) -> Vec<(u64, u64)> {
        let [pivots, values] =
            ["pivot", "slot"].map(|part| self.offset(&format!("{record}.{part}")));
        let node = |slots: &[(u64, u64)]| {
            let node = self.direct + self.machine.allocate(256, 256);
            for (index, &(last, value)) in (0..).zip(slots) {
                if index + 1 < width as u64 {
                    self.set_word(node + pivots + index * 8, last);
                }
                self.set_word(node + values + index * 8, value);
            }
            (slots[slots.len() - 1].0, node | kind << 3 | 4)
        };
        slots.chunks(width).map(node).collect()
    }
}
