//! Sockets, PIDs, modules and the table of calls.

use super::{Guest, Location};

const SOCKFS: u64 = 0x534f_434b;
const PROC: u64 = 0x9fa0;

impl Guest {
    /// Puts tasks in the table of PIDs, each in a PID namespace of its own too.
    pub fn number_tasks(&self, tasks: &[u64]) {
        let (top, leaf) = (self.make("xa_node", &[]), self.make("xa_node", &[]));
        self.set(self.symbol("init_pid_ns"), "pid_namespace", &[("idr.idr_rt.xa_head", top | 2)]);
        self.set(top, "xa_node", &[("slots", leaf | 2)]);
        let inner = self.make("pid_namespace", &[("ns.inum", 77)]);
        for (slot, &task) in (1..).zip(tasks) {
            let link = task + self.offset("task_struct.pid_links");
            let pid = self.make("pid", &[("tasks", link), ("level", 1)]);
            let second = pid + self.offset("pid.numbers") + self.types.size("upid").unwrap();
            self.set(second, "upid", &[("nr", slot), ("ns", inner)]);
            self.set(task, "task_struct", &[("thread_pid", pid)]);
            self.set_word(leaf + self.offset("xa_node.slots") + slot * 8, pid);
        }
    }

    /// Mounts something over a task's folder in a new `/proc`.
    pub fn cover_in_proc(&self, task: u64) {
        let proc = self.file_system(PROC, Some(self.create(self.top, "proc/")));
        let folder: Location = self.create(proc, "10/");
        let outer = self.make("proc_inode", &[("pid", self.get(task, "task_struct.thread_pid"))]);
        let inode = outer + self.offset("proc_inode.vfs_inode");
        self.set(folder.dentry, "dentry", &[("d_inode", inode)]);
        self.file_system(super::EXT4, Some(folder));
    }

    fn open_socket(&self, task: u64, fd: u64, handler: &str, family: u64) -> u64 {
        let file = self.open(task, fd, self.pseudo_file(SOCKFS, "", 0o140777));
        let socket = self.make("socket_alloc", &[("socket.type", 1), ("vfs_inode.i_ino", fd)]);
        let proto = self.make("proto", &[]);
        self.machine.write(self.physical(proto + self.offset("proto.name")), handler.as_bytes());
        let sock = self.make("unix_sock", &[("sk.sk_socket", socket)]);
        let net = self.make("net", &[("ns.inum", 5)]);
        let common =
            [("skc_family", family), ("skc_state", 1), ("skc_prot", proto), ("skc_net", net)];
        self.set(sock, "sock_common", &common);
        self.set(socket, "socket", &[("sk", sock)]);
        self.set(file, "file", &[("private_data", socket)]);
        sock
    }

    /// Gives a task a TCP connection to 10.0.0.1:80 at 3, and a pair of UNIX sockets at 4 and 5.
    pub fn open_sockets(&self, task: u64) {
        let tcp = self.open_socket(task, 3, "TCP", 2);
        let ends = [("skc_daddr", 0x0100_000a), ("skc_dport", 80 << 8), ("skc_num", 4000)];
        self.set(tcp, "sock_common", &ends);
        let link = tcp + self.offset("sock_common.skc_nulls_node");
        self.set_word(link, 1);
        let buckets = self.store([link, 3].map(u64::to_le_bytes).as_flattened());
        self.set(
            self.symbol("tcp_hashinfo"),
            "inet_hashinfo",
            &[("ehash", buckets), ("ehash_mask", 1)],
        );
        let [named, other] = [4, 5].map(|fd| self.open_socket(task, fd, "UNIX-STREAM", 1));
        let name = u64::from_le_bytes(*b"\x01\0\0ab\x1b\0\0");
        let address = self.make("unix_address", &[("len", 6), ("name", name)]);
        self.set(named, "unix_sock", &[("addr", address), ("peer", other)]);
        self.set(other, "unix_sock", &[("peer", named)]);
    }

    /// Loads modules, of which each uses the one before, and fills the table of calls.
    pub fn load_modules(&self, names: &[&str]) -> Vec<u64> {
        let (list, kset) = (self.symbol("modules"), self.make("kset", &[]));
        self.empty_list(list, "list_head.next");
        self.empty_list(kset, "kset.list");
        self.set_word(self.symbol("module_kset"), kset);
        let memory = if self.build.modern { "module.mem" } else { "module.core_layout" };
        let part = if self.build.modern { "module_memory" } else { "module_layout" };
        let (mut modules, mut above) = (Vec::new(), self.symbol("mod_tree"));
        for name in names {
            let module = self.make("module", &[("refcnt", 1), ("taints", 3 << 12)]);
            self.machine.write(self.physical(module + self.offset("module.name")), name.as_bytes());
            self.set(module + self.offset(memory), part, &[("base", module), ("size", 64)]);
            self.set(module, "module", &[("mkobj.mod", module)]);
            self.append(list, "list_head.next", module, "module.list");
            self.append(kset, "kset.list", module, "module.mkobj.kobj.entry");
            self.empty_list(module, "module.source_list");
            if let Some(&used) = modules.last() {
                let entry = self.make("module_use", &[("source", module)]);
                self.append(used, "module.source_list", entry, "module_use.source_list");
            }
            let node =
                self.make("mod_tree_node", &[("mod", module)]) + self.offset("mod_tree_node.node");
            self.set_word(above, node);
            above = node + self.offset("rb_node.rb_left");
            modules.push(module);
        }
        for number in 0..4 {
            self.set_word(self.symbol("sys_call_table") + number * 8, self.symbol("_stext") + 16);
        }
        modules
    }
}
