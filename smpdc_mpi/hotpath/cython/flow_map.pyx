# The flows of one class by slot and address, with a mark on those that have changed.

cdef enum:
    MOST_PLACED = 262144


cdef class FlowMap:
    cdef SlotTable* tables
    cdef uint64_t mask
    cdef readonly Py_ssize_t slot_count
    cdef readonly list generations
    cdef readonly dict tombstones, mailboxes
    cdef public Py_ssize_t births
    cdef Py_ssize_t count
    cdef FlowMaker maker
    cdef object slot_of_class, key_of, reopen
    cdef list marked  # For each slot, the list of its marked addresses or None.
    cdef set marked_slots  # Those that have a list, so that a seal looks at no others.
    cdef set marked_closed  # The marked addresses that have no entry to bear the mark.
    cdef dict placed  # With a `place`, the slots of recent addresses.

    def __init__(self, FlowMaker maker not None, slot_of, key_of, reopen, Py_ssize_t slot_count):
        if self.tables != NULL:
            raise TypeError("a flow map is made only once")
        self.mask = slot_mask(slot_count)
        self.tables = <SlotTable*>PyMem_Calloc(slot_count, sizeof(SlotTable))
        if self.tables == NULL:
            raise MemoryError
        self.slot_count, self.marked_slots = slot_count, set()
        self.maker, self.slot_of_class, self.key_of, self.reopen = maker, slot_of, key_of, reopen
        self.generations, self.tombstones, self.mailboxes = [0] * slot_count, {}, {}
        self.marked, self.marked_closed = [None] * slot_count, set()
        self.placed = None if slot_of is default_slot_of else {}

    def __dealloc__(self):
        cdef int number
        for number in range(self.slot_count):
            if self.tables[number].index != NULL:
                clear_table(self.tables + number)
        PyMem_Free(self.tables)

    def slot_of(self, address):
        return self.slot_of_class(address, self.slot_count)

    cdef inline int checked_slot(self, number) except -1:
        cdef Py_ssize_t slot = number
        if not 0 <= slot < self.slot_count:
            raise IndexError(f"there is no slot {slot}")
        return slot

    cdef inline int number_of(self, address, uint64_t sum) except -1:
        if self.placed is None:
            return sum & self.mask
        number = self.placed.get(address)
        if number is None:
            number = self.slot_of_class(address, self.slot_count)
            if len(self.placed) < MOST_PLACED:
                self.placed[address] = number
        return self.checked_slot(number)

    cdef inline Entry* entry_in(self, int number, address) except? NULL:
        return look_up(self.tables + number, hash_of(sum_of(address)), address)

    cdef inline Entry* entry_of(self, address) except? NULL:
        cdef uint64_t sum = sum_of(address)
        return look_up(self.tables + self.number_of(address, sum), hash_of(sum), address)

    cdef inline object admit(self, address, uint64_t sum):
        """For the dispatch loop: the flow, which is now dirty, or None if it has a mailbox."""
        cdef int number = self.number_of(address, sum)
        cdef Entry* entry = look_up(self.tables + number, hash_of(sum), address)
        if entry == NULL or not entry.hash_and_marks & HOT:
            if self.mailboxes and address in self.mailboxes:
                return None
            if entry == NULL:
                entry = self.create(number, hash_of(sum), address)
            self.mark(number, entry)
            entry.hash_and_marks |= HOT
        return <object>entry.flow

    cdef Entry* create(self, int number, uint32_t hash, address) except NULL:
        key = self.key_of(address) if type(address) is bytes else address
        flow = self.maker.create(key, self.generations[number])
        if self.tombstones:
            self.reopen(number, address, flow)
        self.births += 1
        return self.add(number, hash, address, flow)

    cdef inline Entry* add(self, int number, uint32_t hash, address, flow) except NULL:
        cdef Entry* entry = insert(self.tables + number, hash, address, flow)
        self.count += 1
        if self.marked_closed and address in self.marked_closed:
            self.marked_closed.remove(address)
            entry.hash_and_marks |= DIRTY
        return entry

    cdef inline int mark(self, int number, Entry* entry) except -1:
        if not entry.hash_and_marks & DIRTY:
            self.marked_in(number).append(<object>entry.address)
            entry.hash_and_marks |= DIRTY
        return 0

    cdef inline list marked_in(self, int number):
        if self.marked[number] is None:
            self.marked[number] = []
            self.marked_slots.add(number)
        return <list>self.marked[number]

    def get(self, address):
        cdef Entry* entry = self.entry_of(address)
        return None if entry == NULL else <object>entry.flow

    def find(self, address, bint to_change=False):
        cdef uint64_t sum = sum_of(address)
        cdef int number = self.number_of(address, sum)
        cdef Entry* entry = look_up(self.tables + number, hash_of(sum), address)
        if entry == NULL:
            entry, to_change = self.create(number, hash_of(sum), address), True
        if to_change:
            self.mark(number, entry)
        return <object>entry.flow

    def check_mailbox(self, address):
        cdef Entry* entry = self.entry_of(address)
        if entry != NULL:
            entry.hash_and_marks &= ~<uint32_t>HOT

    def remove(self, number, address):
        cdef Entry* entry = self.entry_in(self.checked_slot(number), address)
        if entry == NULL:
            raise KeyError(address)
        flow = <object>entry.flow
        self.mark(number, entry)
        self.marked_closed.add(address)
        self.count -= 1
        remove_entry(self.tables + <int>number, entry)
        return flow

    def put_rows(self, number, dict rows not None, Py_ssize_t width, cells_of):
        cdef int slot = self.checked_slot(number)
        cdef uint32_t hash
        cdef Entry* entry
        cdef PyObject* old
        for address, row in rows.items():
            if type(row) is not list or len(<list>row) != width:
                row = cells_of(address, row)
                if not row:
                    continue
            flow = self.maker.build(self.key_of(address) if type(address) is bytes else address, row)
            hash = hash_of(sum_of(address))
            entry = look_up(self.tables + slot, hash, address)
            if entry == NULL:
                self.add(slot, hash, address, flow)
            else:
                old = entry.flow
                entry.flow = hold(flow)
                let_go(old)

    def drop(self, slots):
        cdef int number
        for number in range(self.slot_count):
            if self.tables[number].index == NULL and self.marked[number] is None:
                continue
            if slots >> <object>number & 1:
                self.marked_closed.difference_update(self.marked[number] or ())
                self.marked[number] = None
                self.marked_slots.discard(number)
                self.count -= self.tables[number].count
                clear_table(self.tables + number)

    def __len__(self):
        return self.count

    def count_in(self, number):
        return self.tables[self.checked_slot(number)].count

    def occupied_slots(self):
        cdef int number
        cdef list occupied = []
        cdef Py_ssize_t left = self.count
        for number in range(self.slot_count):
            if not left:
                break
            if self.tables[number].count:
                occupied.append(number)
                left -= self.tables[number].count
        return occupied

    def flows_in(self, number):
        return zip(*self.open_in(self.checked_slot(number)))

    cdef tuple open_in(self, int number):
        cdef SlotTable* table = self.tables + number
        cdef list addresses = [], flows = []
        cdef uint32_t position
        for position in range(table.used):
            fetch_objects(table, position + AHEAD)
            if table.entries[position].address != NULL:
                addresses.append(<object>table.entries[position].address)
                flows.append(<object>table.entries[position].flow)
        return addresses, flows

    def add_copies(self, list copies not None, bytes mask not None, code, encoded, Py_ssize_t most):
        cdef int number
        cdef tuple argument = (None, encoded)
        for number in range(min(self.slot_count, 8 * len(mask))):
            if self.tables[number].count and <uint8_t>mask[number >> 3] >> (number & 7) & 1:
                if len(copies) >= most:
                    return number
                addresses, flows = self.open_in(number)
                for address, flow in zip(addresses, flows):
                    generation = self.maker.generation.get(flow, None)
                    if generation is not argument[0]:
                        argument = (generation, encoded)
                    append_row(copies, code, address, argument)
        return self.slot_count

    def dirty_counts(self):
        return {number: len(self.marked[number]) for number in sorted(self.marked_slots)}

    def mark_dirty(self, number, addresses):
        cdef int slot = self.checked_slot(number)
        cdef Entry* entry
        for address in addresses:
            entry = self.entry_in(slot, address)
            if entry != NULL:
                self.mark(slot, entry)
            elif address not in self.marked_closed:
                self.marked_closed.add(address)
                self.marked_in(slot).append(address)

    def sum_sizes(self, number, dict sizes not None):
        cdef Py_ssize_t open_sum = 0, dirty_sum = 0, size
        cdef Entry* entry
        for address, size in sizes.items():
            entry = self.entry_in(self.checked_slot(number), address)
            if entry != NULL:
                open_sum += size
                dirty_sum += size if entry.hash_and_marks & DIRTY else 0
        return open_sum, dirty_sum

    def take_dirty(self, number, bint whole):
        cdef int slot = self.checked_slot(number)
        cdef SlotTable* table = self.tables + slot
        cdef list addresses = self.marked_in(slot), flows = []
        cdef Entry* entry
        cdef uint32_t position
        self.marked[slot] = None
        self.marked_slots.discard(slot)
        if self.marked_closed:
            self.marked_closed.difference_update(addresses)
        if self.placed is not None and len(self.placed) >= MOST_PLACED:
            self.placed.clear()
        if whole:
            for position in range(table.used):
                table.entries[position].hash_and_marks &= ~MARKS
            return self.open_in(slot)
        if 8 * len(addresses) > table.used:  # Then one pass is cheaper than a miss for each.
            for position in range(table.used):
                if table.entries[position].hash_and_marks & DIRTY:
                    fetch_objects(table, position)
        for address in addresses:
            entry = self.entry_in(slot, address)
            if entry != NULL:
                entry.hash_and_marks &= ~MARKS
            flows.append(None if entry == NULL else <object>entry.flow)
        return addresses, flows
